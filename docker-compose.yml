# docs/service.md is the manual. Only this machine can reach the two ports that are published.
name: rollick

x-service: &service
  image: rollick:cpu
  pull_policy: never # `head` builds it, and that name on a registry could be anyone's
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-environment: &environment
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN_PATH: /secrets/token
  ROLLICK_SECRETS: /secrets
  ROLLICK_REDIS_URL: redis://redis:6379/1
  no_proxy: 127.0.0.1,localhost,head,${no_proxy:-${NO_PROXY:-}} # Docker may add a proxy

x-volumes: &volumes
  - runs:/runs
  - secrets:/secrets:ro

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 120s

services:
  redis:
    <<: *service
    attach: false
    command: rollick serve redis -- --dir /data --appendonly yes --save ""
    environment:
      ROLLICK_SECRETS: /secrets
    volumes:
      - redis:/data
      - secrets:/secrets
    stop_grace_period: 70s
    healthcheck:
      <<: *checks
      test: REDISCLI_AUTH="$$(cat /secrets/redis-password)" redis-cli ping | grep -q PONG

  head:
    <<: *service
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args: [BASE_IMAGE, TORCH, TORCH_LINKS] # from the environment, if they are set there
    command: >-
      rollick serve node -- ray start --block --head --port=6379 --num-cpus=0
      --dashboard-host=0.0.0.0 --object-store-memory=1073741824
    environment:
      <<: *environment
      RAY_ADDRESS: head:6379
      RAY_REDIS_ADDRESS: redis:6379
      RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S: "0" # its runs have saved by the time Ray hears
    volumes: *volumes
    ports: ["127.0.0.1:${ROLLICK_JOBS_PORT:-8265}:8265"]
    shm_size: 1280m
    stop_grace_period: 70s
    depends_on:
      redis: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: curl -fsS --noproxy '*' http://127.0.0.1:8265/api/gcs_healthz

  worker:
    <<: *service
    command: >-
      rollick serve node --share ${ROLLICK_WORKER_SHARE:-1} --peers workers --
      ray start --block --address=head:6379 --object-store-memory=1073741824
    environment: *environment
    volumes: *volumes
    shm_size: 1280m
    stop_grace_period: 70s
    networks:
      default: { aliases: [workers] }
    deploy:
      replicas: 2
    depends_on:
      head: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: curl -fsS --noproxy '*' http://127.0.0.1:52365/api/local_raylet_healthz

  keeper:
    <<: *service
    command:
      - rollick
      - serve
      - keeper
      - --address=http://head:8265
      - --demo
      - --greeting
      - |-
        Rollick is ready.
        Watch runs:    http://localhost:${ROLLICK_TENSORBOARD_PORT:-6006}
        Submit a run:  docker compose exec head rollick submit breakout --minutes 30
        List them:     docker compose exec head rollick runs
        Stop and save: Ctrl-C, or docker compose down
    environment: *environment
    volumes: *volumes
    depends_on:
      head: { condition: service_healthy }
      tensorboard: { condition: service_started }
    healthcheck:
      <<: *checks
      test: find /tmp/rollick-keeper -mmin -1 | grep -q .

  tensorboard:
    <<: *service
    attach: false
    command: tensorboard --logdir /runs --host 0.0.0.0 --port 6006 --window_title Rollick
    volumes:
      - runs:/runs:ro
    ports: ["127.0.0.1:${ROLLICK_TENSORBOARD_PORT:-6006}:6006"]
    healthcheck:
      <<: *checks
      test: curl -fsS --noproxy '*' -o /dev/null http://127.0.0.1:6006/data/environment

volumes:
  runs:
  redis:
  secrets:
