# docs/runbook.md has an entry for each alert.
groups:
  - name: lapse
    rules:
      - alert: LapseLate
        expr: max by (job, source) (lapse_oldest_overdue_seconds{work="fresh"}) > 30
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.source }} is {{ $value | humanizeDuration }} behind."

      # Only a producer that can read the database reports lapse_live_workers.
      - alert: LapseNoProducer
        expr: |
          group by (job) (last_over_time(lapse_build_info[1h]))
            unless group by (job) (lapse_live_workers)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No producer is working, so nothing fires.

      - alert: LapseAbsent
        expr: absent_over_time(lapse_build_info[10m])
        labels: { severity: critical }
        annotations:
          summary: No Lapse process is being scraped.

      - alert: LapseNoWorker
        expr: max by (job) (lapse_live_workers) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker is working, so nothing fires.

      - alert: LapseKafkaBypassed
        expr: max by (job) (max_over_time(lapse_kafka_degraded[30s])) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Kafka cannot be used, so deadlines fire through PostgreSQL alone.

      - alert: LapseNoAbleWorker
        expr: |
          max by (job, source) (lapse_able_workers) == 0
            and max by (job, source) (lapse_overdue_deadlines) > 0
            and on (job) max by (job) (lapse_live_workers) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No running worker can act on {{ $labels.source }}."

      - alert: LapseDefinitionBroken
        expr: group by (job, definition) (max_over_time(lapse_definition_broken[1m]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.definition }} fails as a whole."

      - alert: LapseSourceUnreadable
        expr: max by (job, source) (lapse_source_readable) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "How late {{ $labels.source }} is cannot be measured."

      # A backlog that drains shows as firings that start over a second late.
      - alert: LapseBacklogStuck
        expr: |
          max by (job, source) (lapse_oldest_overdue_seconds{work="backlog"}) > 60
            unless sum by (job, source) (
              rate(lapse_lateness_seconds_count[5m])
                - ignoring (le) rate(lapse_lateness_seconds_bucket{le="1.0"}[5m])
            ) > 1e-6
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The backlog of {{ $labels.source }} is not draining."

      - alert: LapseAttemptsFailing
        expr: |
          sum by (job, source) (rate(lapse_outcomes_total{outcome=~"failed|parked"}[10m]))
            / sum by (job, source) (rate(lapse_outcomes_total[10m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.source }} fail."

      - alert: LapseFiringsParked
        expr: max by (job, source) (max_over_time(lapse_parked_firings[1m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} has parked firings: {{ $value }}."

      # A counter's first appearance is no increase to Prometheus, hence the second term.
      - alert: LapseDeadLetters
        expr: |
          group by (job, topic) (
            increase(lapse_dead_letters_total[15m]) > 0
              or (lapse_dead_letters_total > 0 unless lapse_dead_letters_total offset 15m)
          )
        labels: { severity: warning }
        annotations:
          summary: "Records of {{ $labels.topic }} could not be used."

      - alert: LapseEventsLost
        expr: group by (job, name) (max_over_time(lapse_concern{state="lost"}[1m]))
        labels: { severity: critical }
        annotations:
          summary: "Kafka removed records before {{ $labels.name }} had read them."

      # The two states left out have alerts of their own.
      - alert: LapseNeedsAttention
        expr: group by (job, state, name) (max_over_time(lapse_concern{state!~"degraded|lost"}[1m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} needs attention: {{ $labels.state }}."

      - alert: LapseForeignMessages
        expr: sum by (job) (rate(lapse_rejected_messages_total{reason="foreign"}[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Another installation shares this one's topics.

      - alert: LapseLoopFailing
        expr: sum by (job, instance, loop) (rate(lapse_loop_failures_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.loop }} loop of {{ $labels.instance }} keeps failing."

      - alert: LapseRebalancing
        expr: max by (job) (increase(lapse_rebalances_total[10m])) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Workers keep leaving and joining their group.
