# Needs your image, your brokers and the Secret `lapse`. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [set-up.yaml, producer.yaml, worker.yaml, api.yaml, metrics.yaml]

labels:
  - pairs: { app.kubernetes.io/name: lapse }
    includeSelectors: true

patches:
  - path: every-role.patch.yaml
    target: { kind: Deployment }

images:
  - { name: lapse, newName: registry.example.com/lapse, newTag: 0.2.0 }

configMapGenerator:
  - name: lapse-settings
    literals:
      - LAPSE_DATABASE_URL_FILE=/run/lapse/database-url
      - LAPSE_API_TOKEN_FILE=/run/lapse/api-token
      - LAPSE_KAFKA_BROKERS=kafka:9092
      - LAPSE_DATABASE_CONNECTIONS=10
  - name: lapse-definitions
    files: [lapse.toml]
