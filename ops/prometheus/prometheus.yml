global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each installation: the alerts and the dashboard tell installations apart by it.
  - job_name: lapse
    dns_sd_configs:
      # Compose answers a service's name with the address of each of its containers.
      - names: [producer, worker, api]
        type: A
        port: 8480
        refresh_interval: 5s
