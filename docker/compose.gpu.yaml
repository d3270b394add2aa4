# The same federation, with the clients on NVIDIA GPUs. It needs the NVIDIA Container Toolkit.
#     docker compose -f docker/compose.yaml -f docker/compose.gpu.yaml up -d --build --wait
x-gpu: &gpu
  image: sarto:0.6.0-cuda
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  init:
    image: sarto:0.6.0-cuda
    build:
      args: {KIND: gpu}
  server:
    image: sarto:0.6.0-cuda
  client-0: *gpu
  client-1: *gpu
  client-2: *gpu
