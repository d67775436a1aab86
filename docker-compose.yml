# A team's history: PostgreSQL and the MLflow server. docs/team.md takes you through it.
name: tracker

x-image: &image
  build: { context: ., dockerfile: deploy/Dockerfile }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      TRACKER_PASSWORD: ${TRACKER_PASSWORD:?set it in .env}
      MLFLOW_PASSWORD: ${MLFLOW_PASSWORD:?set it in .env}
      ANALYST_PASSWORD: ${ANALYST_PASSWORD:?set it in .env}
    ports:
      - ${POSTGRES_BIND:-127.0.0.1}:${POSTGRES_PORT:-5432}:5432
    shm_size: 256mb
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/init.sql:/docker-entrypoint-initdb.d/init.sql:ro
    healthcheck:
      # Over TCP, which opens only once init.sql has run, and as a role that it makes.
      test:
        - CMD-SHELL
        - PGPASSWORD="$$ANALYST_PASSWORD" psql -h 127.0.0.1 -U analyst -d tracker -c "SELECT 1"
      interval: 5s
      retries: 30

  migrate:
    <<: *image
    restart: "no"
    command: [tracker, db, upgrade]
    environment:
      TRACKER_DB: postgresql://tracker@postgres:5432/tracker
      PGPASSWORD: ${TRACKER_PASSWORD:?set it in .env}
    depends_on:
      postgres: { condition: service_healthy }

  mlflow:
    <<: *image
    restart: unless-stopped
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --app-name=basic-auth
      - --backend-store-uri=postgresql+psycopg://mlflow@postgres:5432/mlflow
      - --artifacts-destination=/artifacts
      - --allowed-hosts=localhost:*,127.0.0.1:*,${MLFLOW_HOST:-localhost}
      - --cors-allowed-origins=${MLFLOW_ORIGIN:-http://localhost}
    environment:
      PGPASSWORD: ${MLFLOW_PASSWORD:?set it in .env}
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow-auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_LOGIN_PASSWORD:?set it in .env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in .env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
    ports:
      - ${MLFLOW_BIND:-127.0.0.1}:${MLFLOW_PORT:-5000}:5000
    volumes:
      - artifacts:/artifacts
      - ./deploy/mlflow-auth.ini:/etc/mlflow-auth.ini:ro
    depends_on:
      postgres: { condition: service_healthy }
      migrate: { condition: service_completed_successfully }
    healthcheck:
      # /health answers 200 even when the database is gone or the host is refused.
      test:
        - CMD
        - python
        - -c
        - |
          import os, requests
          url = "http://127.0.0.1:5000/api/2.0/mlflow/experiments/search?max_results=1"
          requests.get(url, auth=("team", os.environ["MLFLOW_AUTH_ADMIN_PASSWORD"])).raise_for_status()
      interval: 10s
      timeout: 10s
      start_period: 90s
      retries: 5

volumes:
  postgres:
  artifacts:
