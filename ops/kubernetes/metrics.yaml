# Resolves to every pod, ready or not, for Prometheus to scrape as one job.
apiVersion: v1
kind: Service
metadata:
  name: lapse-metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: lapse }
  ports:
    - { name: http, port: 8480, targetPort: http }
