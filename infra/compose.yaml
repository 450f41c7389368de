# The whole stack on one host. Each ${SECRET} comes from the environment or from infra/.env, and has no default.
name: opforge

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?}

x-storage: &storage
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  OPFORGE_STORAGE: s3://opforge

x-opforge: &opforge
  image: opforge:local
  pull_policy: never
  init: true

x-ray: &ray
  <<: *opforge
  shm_size: 4gb
  restart: unless-stopped
  environment:
    <<: *storage
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}
    OPFORGE_SERVE_TOKEN: ${OPFORGE_SERVE_TOKEN:?}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for keys, so the others stay inside the container.
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.peers=none -master.telemetry=false -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *s3-keys
    volumes: [s3:/data]
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: {test: pg_isready -h 127.0.0.1 -U mlflow, interval: 5s}
    restart: unless-stopped

  bucket:
    <<: *opforge
    build: {context: .., args: {FLAVOUR: "${FLAVOUR:-cpu}"}}
    pull_policy: build
    command: python infra/setup_bucket.py
    environment: *storage
    depends_on: [s3]

  mlflow:
    <<: *opforge
    command: python infra/mlflow_server.py --host 0.0.0.0 --port 5000 --allowed-hosts mlflow:5000,localhost:*,127.0.0.1:*
    environment:
      <<: *storage
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@postgres/mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?}
    ports: ["127.0.0.1:5000:5000"]
    healthcheck: {test: wget -qO- http://127.0.0.1:5000/health, interval: 5s, start_period: 2m}
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  head:
    <<: *ray
    command: ray start --block --head --num-cpus 0 --dashboard-host 0.0.0.0
    ports: ["127.0.0.1:8265:8265", "127.0.0.1:8000:8000"]
    healthcheck: {test: ray health-check --address 127.0.0.1:6379, interval: 10s, start_period: 1m}
    depends_on:
      mlflow: {condition: service_healthy}

  worker:
    <<: *ray
    command: ray start --block --address head:6379 --num-cpus ${WORKER_CPUS:-2}
    # For a GPU, build with FLAVOUR=cuda, keep one replica, and add `gpus: all`.
    deploy: {replicas: 2}
    depends_on:
      head: {condition: service_healthy}

  endpoint:
    <<: *ray
    # Again and again, because a head that restarts forgets it. An unchanged config changes nothing.
    command: [sh, -c, "while :; do serve deploy --address http://head:8265 infra/serve.yaml; sleep 60; done"]
    depends_on:
      head: {condition: service_healthy}

volumes:
  s3:
  postgres:
