apiVersion: apps/v1
kind: Deployment
metadata:
  name: lapse-producer
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: producer }
  template:
    metadata:
      labels: { app.kubernetes.io/component: producer }
    spec:
      containers:
        - name: lapse
          args: [producer]
          resources:
            requests: { cpu: 250m, memory: 192Mi }
            limits: { memory: 512Mi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lapse-producer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: producer }
