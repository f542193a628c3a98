# The cluster profile on one machine. In this folder:
#   (umask 077; echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env)
#   docker compose up --build --detach && docker compose logs web
# Other settings go in .env too.
name: custos

x-custos: &custos
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  env_file:
    - path: .env
      required: false
  environment:
    CUSTOS_PUBLIC_URL: ${CUSTOS_PUBLIC_URL:-http://127.0.0.1:8787}
    DATABASE_URL: postgres://custos:${POSTGRES_PASSWORD:?set it in .env}@postgres/custos
    REDIS_URL: redis://redis/0
  volumes:
    - home:/var/lib/custos
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: {nofile: 65536, core: 0}
  restart: unless-stopped
  stop_grace_period: 30s

services:
  web:
    <<: *custos
    ports:
      - 127.0.0.1:8787:8787

  worker:
    <<: *custos
    command: [worker]
    healthcheck: {disable: true}  # The web service's covers sealing.

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: custos
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, custos]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7
    command: [redis-server, --save, ""]  # It holds nothing that matters.
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  home:
  database:
