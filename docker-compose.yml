# The refund example, with each role as a service of its own:
#
#   docker compose up --build --detach --scale tool=8
#   docker compose logs console     # has the sign-in link
#   docker compose exec console plait start refund --input '{"ticket": "T-1"}'
#
# The password is for development, which is why the ports are on loopback only.
# PLAIT_PASSWORD goes into URLs, so keep to letters and digits.
name: plait

x-servers: &servers
  PLAIT_LOG: postgresql://plait:${PLAIT_PASSWORD:-plait}@postgres/plait
  PLAIT_BROKER: amqp://plait:${PLAIT_PASSWORD:-plait}@rabbitmq/

# The image has no curl.
x-probe: &probe >-
  import http.client, sys;
  c = http.client.HTTPConnection(sys.argv[1], timeout=4);
  c.request("GET", "/readyz");
  sys.exit(c.getresponse().status != 200)

x-patience: &patience { interval: 10s, timeout: 5s, retries: 3, start_period: 60s }

x-plait: &plait
  build:
    context: .
    dockerfile: infra/Dockerfile
  environment: *servers
  depends_on:
    upgrade: { condition: service_completed_successfully }
    rabbitmq: { condition: service_healthy }
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 60s # above the drain of 25 s, so that no tool is killed while it has time left

# A worker has no name and no published port, so any of them can be scaled.
x-worker: &worker
  <<: *plait
  environment:
    <<: *servers
    PLAIT_HTTP: 0.0.0.0:9464
  healthcheck:
    <<: *patience
    test: [CMD, python, -c, *probe, "127.0.0.1:9464"]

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
    stop_grace_period: 60s

  rabbitmq:
    image: rabbitmq:4.2-management
    hostname: rabbitmq # its data is filed under this name
    environment:
      RABBITMQ_DEFAULT_USER: plait
      RABBITMQ_DEFAULT_PASS: ${PLAIT_PASSWORD:-plait}
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes:
      - rabbitmq:/var/lib/rabbitmq
      - ./infra/rabbitmq/plait.conf:/etc/rabbitmq/conf.d/20-plait.conf:ro
    healthcheck:
      # Not rabbitmq-diagnostics: run early as root, it writes a cookie the server cannot read.
      test: ["CMD", "bash", "-c", "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 24
    restart: unless-stopped
    stop_grace_period: 60s

  upgrade:
    <<: *plait
    command: plait db upgrade
    depends_on:
      postgres: { condition: service_healthy }
    restart: "no"

  router:
    <<: *worker
    command: plait worker /app/examples/refund.py --role router

  model:
    <<: *worker
    command: plait worker /app/examples/refund.py --role router --role model

  tool:
    <<: *worker
    command: plait worker /app/examples/refund.py --role router --role tool
    # The example's bank is a file in the working folder. `reconcile` must see every payment.
    working_dir: /data
    volumes: ["ledger:/data"]

  wait:
    <<: *worker
    command: plait worker /app/examples/refund.py --role router --role wait

  retrieve:
    <<: *worker
    command: plait worker /app/examples/refund.py --role router --role retrieve

  compute:
    <<: *worker
    command: plait worker /app/examples/refund.py --role router --role compute

  console:
    <<: *plait
    command: plait serve --host 0.0.0.0 --port 8765
    ports: ["127.0.0.1:8765:8765"]
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, *probe, "127.0.0.1:8765"]

volumes:
  postgres:
  rabbitmq:
  ledger:
