# promtool test rules ops/prometheus/alerts.test.yml
# Each alert has a time at which it must be quiet, and one at which it must fire.
rule_files: [alerts.yml]

tests:
  - name: Fresh work alerts once though it changes producer; a spike, backlog and paused work do not
    interval: 1m
    input_series:
      - series: 'lapse_oldest_overdue_seconds{job="lapse", source="expiry.a", work="fresh", instance="p1"}'
        values: 0 90 0 0 60 120 stale
      - series: 'lapse_oldest_overdue_seconds{job="lapse", source="expiry.a", work="fresh", instance="p2"}'
        values: _x5 120 180
      - series: 'lapse_oldest_overdue_seconds{job="lapse", source="expiry.b", work="backlog"}'
        values: 9000x6
      - series: 'lapse_oldest_overdue_seconds{job="lapse", source="expiry.b", work="paused"}'
        values: 9000x6
    alert_rule_test:
      - { eval_time: 3m, alertname: LapseLate }
      - eval_time: 6m
        alertname: LapseLate
        exp_alerts:
          - exp_labels: { job: lapse, severity: critical, source: expiry.a }
            exp_annotations: { summary: "expiry.a is 3m 0s behind." }

  - name: One installation's producer does not stand in for another's
    interval: 1m
    input_series:
      - series: 'lapse_build_info{job="lapse"}'
        values: 1x3 stale
      - series: 'lapse_live_workers{job="lapse"}'
        values: 2x3 stale
      - series: 'lapse_build_info{job="other"}'
        values: 1x9
      - series: 'lapse_live_workers{job="other"}'
        values: 2x9
    alert_rule_test:
      - { eval_time: 3m, alertname: LapseNoProducer }
      - eval_time: 6m
        alertname: LapseNoProducer
        exp_alerts:
          - exp_labels: { job: lapse, severity: critical }
            exp_annotations: { summary: "No producer is working, so nothing fires." }

  - name: Nothing is scraped
    interval: 1m
    input_series:
      - series: 'lapse_build_info{job="lapse"}'
        values: 1x3
    alert_rule_test:
      - { eval_time: 8m, alertname: LapseAbsent }
      - eval_time: 15m
        alertname: LapseAbsent
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No Lapse process is being scraped." }

  - name: Every worker dies, after a restart that was brief
    interval: 1m
    input_series:
      - series: 'lapse_live_workers{job="lapse"}'
        values: 3 0 3 0 0
    alert_rule_test:
      - { eval_time: 1m, alertname: LapseNoWorker }
      - { eval_time: 2m, alertname: LapseNoWorker }
      - eval_time: 4m
        alertname: LapseNoWorker
        exp_alerts:
          - exp_labels: { job: lapse, severity: critical }
            exp_annotations: { summary: "No worker is working, so nothing fires." }

  - name: A missing handler matters once something is due
    interval: 1m
    input_series:
      - series: 'lapse_live_workers{job="lapse"}'
        values: 3x6
      - series: 'lapse_able_workers{job="lapse", source="expiry.a"}'
        values: 0x6
      - series: 'lapse_overdue_deadlines{job="lapse", source="expiry.a"}'
        values: 0x3 1x2
    alert_rule_test:
      - { eval_time: 3m, alertname: LapseNoAbleWorker }
      - eval_time: 5m
        alertname: LapseNoAbleWorker
        exp_alerts:
          - exp_labels: { job: lapse, severity: critical, source: expiry.a }
            exp_annotations: { summary: "No running worker can act on expiry.a." }

  - name: A definition stays broken
    interval: 1m
    input_series:
      - series: 'lapse_definition_broken{job="lapse", definition="expiry.a"}'
        values: 1x5
    alert_rule_test:
      - { eval_time: 1m, alertname: LapseDefinitionBroken }
      - eval_time: 3m
        alertname: LapseDefinitionBroken
        exp_alerts:
          - exp_labels: { job: lapse, severity: critical, definition: expiry.a }
            exp_annotations: { summary: "expiry.a fails as a whole." }

  - name: A table stays locked
    interval: 1m
    input_series:
      - series: 'lapse_source_readable{job="lapse", source="expiry.a"}'
        values: 1 0 0 1 0x6
    alert_rule_test:
      - { eval_time: 2m, alertname: LapseSourceUnreadable }
      - { eval_time: 7m, alertname: LapseSourceUnreadable }
      - eval_time: 9m
        alertname: LapseSourceUnreadable
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning, source: expiry.a }
            exp_annotations: { summary: "How late expiry.a is cannot be measured." }

  - name: Backlog a stands still while its fresh work flows, and backlog b drains
    interval: 1m
    input_series:
      - series: 'lapse_oldest_overdue_seconds{job="lapse", source="expiry.a", work="backlog"}'
        values: 9000+60x20
      - series: 'lapse_lateness_seconds_count{job="lapse", source="expiry.a"}'
        values: 500+100x20
      - series: 'lapse_lateness_seconds_bucket{job="lapse", source="expiry.a", le="1.0"}'
        values: 400+100x20
      - series: 'lapse_oldest_overdue_seconds{job="lapse", source="expiry.b", work="backlog"}'
        values: 9000+60x20
      - series: 'lapse_lateness_seconds_count{job="lapse", source="expiry.b"}'
        values: 500+900x20
      - series: 'lapse_lateness_seconds_bucket{job="lapse", source="expiry.b", le="1.0"}'
        values: 400+100x20
    alert_rule_test:
      - { eval_time: 9m, alertname: LapseBacklogStuck }
      - eval_time: 18m
        alertname: LapseBacklogStuck
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning, source: expiry.a }
            exp_annotations: { summary: "The backlog of expiry.a is not draining." }

  - name: Half of a's attempts fail, and one in a hundred of b's
    interval: 1m
    input_series:
      - series: 'lapse_outcomes_total{job="lapse", source="expiry.a", outcome="done"}'
        values: 0+10x20
      - series: 'lapse_outcomes_total{job="lapse", source="expiry.a", outcome="failed"}'
        values: 0+10x20
      - series: 'lapse_outcomes_total{job="lapse", source="expiry.b", outcome="done"}'
        values: 0+99x20
      - series: 'lapse_outcomes_total{job="lapse", source="expiry.b", outcome="failed"}'
        values: 0+1x20
    alert_rule_test:
      - { eval_time: 10m, alertname: LapseAttemptsFailing }
      - eval_time: 20m
        alertname: LapseAttemptsFailing
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning, source: expiry.a }
            exp_annotations: { summary: "50% of the attempts of expiry.a fail." }

  - name: Firings are parked, and later retried
    interval: 1m
    input_series:
      - series: 'lapse_parked_firings{job="lapse", source="expiry.a"}'
        values: _ 2 2 stale
    alert_rule_test:
      - { eval_time: 0m, alertname: LapseFiringsParked }
      - { eval_time: 5m, alertname: LapseFiringsParked }
      - eval_time: 2m
        alertname: LapseFiringsParked
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning, source: expiry.a }
            exp_annotations: { summary: "expiry.a has parked firings: 2." }

  - name: The very first dead letter counts
    interval: 1m
    input_series:
      - series: 'lapse_dead_letters_total{job="lapse", topic="orders"}'
        values: _ 1x30
    alert_rule_test:
      - { eval_time: 0m, alertname: LapseDeadLetters }
      - { eval_time: 20m, alertname: LapseDeadLetters }
      - eval_time: 2m
        alertname: LapseDeadLetters
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning, topic: orders }
            exp_annotations: { summary: "Records of orders could not be used." }

  - name: So does a later one
    interval: 1m
    input_series:
      - series: 'lapse_dead_letters_total{job="lapse", topic="orders"}'
        values: 1x20 2x5
    alert_rule_test:
      - { eval_time: 20m, alertname: LapseDeadLetters }
      - eval_time: 22m
        alertname: LapseDeadLetters
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning, topic: orders }
            exp_annotations: { summary: "Records of orders could not be used." }

  - name: Foreign messages alert, and replayed ones do not
    interval: 1m
    input_series:
      - series: 'lapse_rejected_messages_total{job="lapse", reason="old"}'
        values: 0+50x9
      - series: 'lapse_rejected_messages_total{job="lapse", reason="foreign"}'
        values: 0x4 1+1x4
    alert_rule_test:
      - { eval_time: 4m, alertname: LapseForeignMessages }
      - eval_time: 7m
        alertname: LapseForeignMessages
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning }
            exp_annotations: { summary: "Another installation shares this one's topics." }

  - name: A loop fails for a moment, and later for good
    interval: 1m
    input_series:
      - series: 'lapse_loop_failures_total{job="lapse", instance="w1", loop="kafka"}'
        values: 0 5x7 60+60x9
    alert_rule_test:
      - { eval_time: 7m, alertname: LapseLoopFailing }
      - eval_time: 16m
        alertname: LapseLoopFailing
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning, instance: w1, loop: kafka }
            exp_annotations: { summary: "The kafka loop of w1 keeps failing." }

  - name: A deploy's rebalances pass, and endless ones do not
    interval: 1m
    input_series:
      - series: 'lapse_rebalances_total{job="lapse"}'
        values: 0 20x20 23+3x25
    alert_rule_test:
      - { eval_time: 5m, alertname: LapseRebalancing }
      - { eval_time: 18m, alertname: LapseRebalancing }
      - eval_time: 45m
        alertname: LapseRebalancing
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning }
            exp_annotations: { summary: "Workers keep leaving and joining their group." }

  - name: A lasting outage of Kafka alerts, and a broker's restart does not
    interval: 15s
    input_series:
      - series: 'lapse_kafka_degraded{job="lapse", instance="w1"}'
        values: 0 1 1 0x12 1x16
    alert_rule_test:
      - { eval_time: 3m, alertname: LapseKafkaBypassed }
      - eval_time: 7m
        alertname: LapseKafkaBypassed
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning }
            exp_annotations:
              summary: "Kafka cannot be used, so deadlines fire through PostgreSQL alone."

  - name: Lost events alert at once, and other concerns once they have lasted
    interval: 30s
    input_series:
      - series: 'lapse_concern{job="lapse", state="lost", name="subscription.a"}'
        values: _x4 1x16
      - series: 'lapse_concern{job="lapse", state="unmatched", name="subscription.b"}'
        values: 1x20
    alert_rule_test:
      - { eval_time: 1m, alertname: LapseEventsLost }
      - { eval_time: 4m, alertname: LapseNeedsAttention }
      - eval_time: 3m
        alertname: LapseEventsLost
        exp_alerts:
          - exp_labels: { job: lapse, severity: critical, name: subscription.a }
            exp_annotations: { summary: "Kafka removed records before subscription.a had read them." }
      - eval_time: 9m
        alertname: LapseNeedsAttention
        exp_alerts:
          - exp_labels: { job: lapse, severity: warning, state: unmatched, name: subscription.b }
            exp_annotations: { summary: "subscription.b needs attention: unmatched." }
