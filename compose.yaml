# The whole system with a sample shop: docker compose up --build --scale worker=5
#   Console     http://127.0.0.1:8480   token: docker compose exec api cat /run/lapse/api-token
#   Grafana     http://127.0.0.1:3000
#   Prometheus  http://127.0.0.1:9090
name: lapse

x-lapse: &lapse
  build: { context: ., dockerfile: ops/Dockerfile }
  environment:
    LAPSE_DATABASE_URL: postgresql://shop@postgres:5432/shop
    LAPSE_DATABASE_PASSWORD_FILE: /run/lapse/database-password
    LAPSE_DATABASE_CONNECTIONS: "10"
    LAPSE_KAFKA_BROKERS: kafka:9092
    LAPSE_API_TOKEN_FILE: /run/lapse/api-token
    LAPSE_APP: lapse.demo.shop:app
  volumes: [passwords:/run/lapse:ro]
  read_only: true
  cap_drop: [ALL]

x-role: &role
  <<: *lapse
  depends_on:
    migrate: { condition: service_completed_successfully }
  restart: unless-stopped
  stop_grace_period: 40s # LAPSE_DRAIN, and time to hand back what outlasts it

services:
  # Makes random passwords at the first start, so that none is written here.
  passwords:
    image: postgres:17.6-bookworm
    entrypoint:
      - sh
      - -ec
      - >-
        for name in database-password api-token grafana-password; do
        test -s /run/lapse/$$name || od -An -N24 -tx1 -w24 /dev/urandom | tr -d ' ' > /run/lapse/$$name;
        done
    volumes: [passwords:/run/lapse]

  postgres:
    image: postgres:17.6-bookworm
    command: [postgres, --max_connections=300, --shared_buffers=512MB, --max_wal_size=4GB]
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD_FILE: /run/lapse/database-password
    volumes: [passwords:/run/lapse:ro, postgres:/var/lib/postgresql/data]
    shm_size: 256m
    depends_on:
      passwords: { condition: service_completed_successfully }
    healthcheck:
      # Over TCP, which the temporary server of the first start does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]
      interval: 2s
      retries: 30
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 15s
      timeout: 15s
      start_period: 60s
    restart: unless-stopped

  migrate:
    <<: *lapse
    command: [migrate]
    healthcheck: { disable: true }
    depends_on:
      postgres: { condition: service_healthy }
      kafka: { condition: service_healthy }

  apply:
    <<: *lapse
    command: [apply, /etc/lapse/lapse.toml, --create-indexes]
    volumes: [passwords:/run/lapse:ro, ./ops/kubernetes/lapse.toml:/etc/lapse/lapse.toml:ro]
    healthcheck: { disable: true }
    depends_on:
      migrate: { condition: service_completed_successfully }

  producer:
    <<: *role
    command: [producer]

  worker:
    <<: *role
    command: [worker]
    deploy: { replicas: 3 }

  api:
    <<: *role
    command: [api]
    ports: ["127.0.0.1:8480:8480"]

  shop:
    <<: *role
    command: [shop]
    healthcheck: { disable: true }

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: [./ops/prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/lapse/grafana-password
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/lapse.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - passwords:/run/lapse:ro
      - ./ops/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      passwords: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

volumes:
  passwords:
  postgres:
  kafka:
  prometheus:
  grafana:
