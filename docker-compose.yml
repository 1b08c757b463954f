# The refund example, with each role as a service of its own:
#
#   docker compose up --build --scale tool=2
#
# The password is for development, which is why the ports are on loopback only.
name: plait

x-worker: &worker
  build:
    context: .
    dockerfile: infra/Dockerfile
  environment:
    PLAIT_LOG: postgresql://plait:${PLAIT_PASSWORD:-plait}@postgres/plait
    PLAIT_BROKER: amqp://plait:${PLAIT_PASSWORD:-plait}@rabbitmq/
  depends_on:
    postgres: { condition: service_healthy }
    rabbitmq: { condition: service_healthy }
  init: true
  restart: unless-stopped
  stop_grace_period: 60s # SIGTERM lets the steps under way finish

services:
  postgres:
    image: postgres:18
    command: ["-c", "max_connections=300"]
    environment:
      POSTGRES_USER: plait
      POSTGRES_PASSWORD: ${PLAIT_PASSWORD:-plait}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, because the server that initialises the data answers on its socket too.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=plait"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  rabbitmq:
    image: rabbitmq:4.2-management
    hostname: rabbitmq # its data is filed under this name
    environment:
      RABBITMQ_DEFAULT_USER: plait
      RABBITMQ_DEFAULT_PASS: ${PLAIT_PASSWORD:-plait}
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      # Not rabbitmq-diagnostics: run early as root, it writes a cookie the server cannot read.
      test: ["CMD", "bash", "-c", "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 24
    restart: unless-stopped

  router:
    <<: *worker
    command: plait worker examples/refund.py --role router

  model:
    <<: *worker
    command: plait worker examples/refund.py --role model

  tool:
    <<: *worker
    command: plait worker examples/refund.py --role tool

  wait:
    <<: *worker
    command: plait worker examples/refund.py --role wait

  retrieve:
    <<: *worker
    command: plait worker examples/refund.py --role retrieve

  compute:
    <<: *worker
    command: plait worker examples/refund.py --role compute

volumes:
  postgres:
  rabbitmq:
