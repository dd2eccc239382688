# Set POSTGRES_PASSWORD, SCHEDSUP_TOKEN and SCHEDSUP_DASHBOARD_TOKEN, each to what
# `openssl rand -hex 24` prints, then: docker compose -f deploy/replicas/compose.yaml up --build
name: schedsup-replicas
services:
  schedsup:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    image: schedsup:local
    restart: unless-stopped
    deploy:
      replicas: 3
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      SCHEDSUP_DATABASE_URL: postgresql://schedsup:${POSTGRES_PASSWORD:?}@postgres/schedsup
      SCHEDSUP_TOKEN: ${SCHEDSUP_TOKEN:?}
      SCHEDSUP_DASHBOARD_TOKEN: ${SCHEDSUP_DASHBOARD_TOKEN:?}
      SCHEDSUP_LISTEN: 0.0.0.0:8750
      SCHEDSUP_DRAIN: 5m
    # Longer than the drain and `kill_after`, so that every run's end is recorded.
    stop_grace_period: 5m30s
    ports:
      - 127.0.0.1:8750-8752:8750
    volumes:
      - ../config:/etc/schedsup:ro
      # Unnamed, so that each replica has its own.
      - /var/lib/schedsup
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: schedsup
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    healthcheck:
      # Over TCP: while it is first set up, it answers on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, schedsup]
      interval: 2s
      retries: 30
    volumes:
      - database:/var/lib/postgresql/data

volumes:
  database:
