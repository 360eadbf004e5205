# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
services:
  head:
    environment:
      ROLLICK_REQUIRE_GPU: "1" # a job waits for the GPU, and never settles for a CPU

  gpu-worker:
    extends:
      file: docker-compose.yml
      service: worker
    image: rollick:cuda
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        BASE_IMAGE:
        TORCH: torch===2.13.0
        TORCH_LINKS:
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
