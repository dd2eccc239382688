# docker compose -f deploy/compose.yaml up --build
services:
  schedsup:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: schedsup:local
    restart: unless-stopped
    environment:
      SCHEDSUP_LISTEN: 0.0.0.0:8750
      SCHEDSUP_DRAIN: 5m
    # Longer than the drain and `kill_after`, so that every run's end is recorded.
    stop_grace_period: 5m30s
    ports:
      - 127.0.0.1:8750:8750
    volumes:
      # The folder: the mount of a single file does not follow an editor's save by rename.
      - ./config:/etc/schedsup:ro
      - state:/var/lib/schedsup
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  state:
