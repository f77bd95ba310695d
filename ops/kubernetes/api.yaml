apiVersion: apps/v1
kind: Deployment
metadata:
  name: lapse-api
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: api }
  template:
    metadata:
      labels: { app.kubernetes.io/component: api }
    spec:
      containers:
        - name: lapse
          args: [api]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lapse-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: api }
---
apiVersion: v1
kind: Service
metadata:
  name: lapse-api
spec:
  selector: { app.kubernetes.io/component: api }
  ports:
    - { name: http, port: 8480, targetPort: http }
