# `make cluster` starts this. Its settings are in docker/.env: see docs/cluster.md.
name: sweeper

x-service: &service
  image: ${SWEEPER_IMAGE:-sweeper:local}
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging: &logging
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-ray: &ray
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run make cluster, which writes docker/.env}
  SWEEPER_OBJECT_STORE_BYTES: ${SWEEPER_OBJECT_STORE_BYTES:-2000000000}

# Succeeds if port $0 returns 200 for path $1. The image has no curl, and starting Python costs CPU time.
x-http-check: &http-check >-
  exec 3<>/dev/tcp/127.0.0.1/$$0 && printf 'GET %s HTTP/1.0\r\nHost: 127.0.0.1:%s\r\n\r\n' $$1 $$0 >&3
  && read -r _ status _ <&3 && [[ $$status == 200 ]]

# Runs its arguments as a health check. Entering a container costs Docker far more than a check does, so once the
# service is known to be healthy, this repeats for five minutes or until a check fails.
x-repeat-check: &repeat-check >-
  rm /dev/shm/healthy 2>/dev/null && duration=300 || duration=0;
  while timeout 4 "$$0" "$$@"; do ((SECONDS < duration)) || exec touch /dev/shm/healthy; sleep 10; done; exit 1

x-healthcheck: &healthcheck
  interval: 2s
  timeout: 6m
  retries: 24
  start_period: 5m

services:
  postgres:
    image: postgres:15
    user: postgres
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    logging: *logging
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make cluster, which writes docker/.env}
    volumes: [database:/var/lib/postgresql/data]
    networks: [database]
    stop_signal: SIGINT
    healthcheck:
      <<: *healthcheck
      test: [CMD, bash, -c, *repeat-check, pg_isready, --quiet, --host=127.0.0.1, --username=mlflow]

  mlflow:
    <<: *service
    # An image without the login does not know this role, so it fails instead of serving everyone.
    command: [start, tracking]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD}
      SWEEPER_MLFLOW_PASSWORD: ${SWEEPER_MLFLOW_PASSWORD:?run make cluster, which adds it to docker/.env}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:*,127.0.0.1:*
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: ${SWEEPER_MLFLOW_URL:-http://127.0.0.1:${SWEEPER_MLFLOW_PORT:-5000}}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: [artifacts:/artifacts]
    networks: [default, database]
    ports: ["127.0.0.1:${SWEEPER_MLFLOW_PORT:-5000}:5000"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, bash, -c, *repeat-check, bash, -c, *http-check, "5000", /health]

  head:
    <<: *service
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {TORCH_INDEX: "${SWEEPER_TORCH_INDEX:-}"}
    command: [start, head]
    shm_size: ${SWEEPER_SHM_SIZE:-2g}
    env_file: ray.env
    environment:
      <<: *ray
      SWEEPER_WORKSPACE: /workspace
      SWEEPER_DATA: /workspace/downloads
      # Separate names keep Compose from passing the AWS keys of the user's shell to the cluster.
      AWS_ACCESS_KEY_ID: ${SWEEPER_S3_KEY_ID:-}
      AWS_SECRET_ACCESS_KEY: ${SWEEPER_S3_SECRET_KEY:-}
      AWS_DEFAULT_REGION: ${SWEEPER_S3_REGION:-us-east-1}
      AWS_ENDPOINT_URL: ${SWEEPER_S3_ENDPOINT:-}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: sweeper
      MLFLOW_TRACKING_PASSWORD: ${SWEEPER_MLFLOW_PASSWORD}
      SWEEPER_MLFLOW_URL: ${SWEEPER_MLFLOW_URL:-http://127.0.0.1:${SWEEPER_MLFLOW_PORT:-5000}}
    volumes:
      - workspace:/workspace
      - ${SWEEPER_DATA_FOLDER:-data}:/data:ro
    ports: ["127.0.0.1:${SWEEPER_JOBS_PORT:-8265}:8265"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, bash, -c, *repeat-check, bash, -c, *http-check, "8265", /api/gcs_healthz]

  worker:
    <<: *service
    command: [start, worker, "head:6379", "--num-cpus=${SWEEPER_WORKER_CPUS:-1}"]
    shm_size: ${SWEEPER_SHM_SIZE:-2g}
    env_file: ray.env
    environment: *ray
    deploy:
      replicas: ${SWEEPER_WORKERS:-2}
    depends_on:
      head: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, bash, -c, *repeat-check, bash, -c, *http-check, "52365", /api/local_raylet_healthz]

networks:
  database: {internal: true}

volumes:
  database:
  artifacts:
  workspace:
  data:
