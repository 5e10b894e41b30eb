# Adds a worker that has all of the machine's NVIDIA GPUs: `make cluster GPU=1`.
services:
  gpu-worker:
    extends: {file: compose.yaml, service: worker}
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
