apiVersion: 1
providers:
  - name: Lapse
    type: file
    options:
      path: /etc/grafana/dashboards
