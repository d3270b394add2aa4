# One image for the server and the clients, for amd64 and arm64. From the repository's root:
#     docker build -f docker/Dockerfile -t sarto:0.6.0 .
#     docker build -f docker/Dockerfile -t sarto:0.6.0-cuda --build-arg TORCH_INDEX= .
FROM python:3.11-slim AS build

# PyTorch's own index has builds without CUDA. With no index, pip takes PyPI's, which bring it along.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/sarto/bin:$PATH
RUN python -m venv /opt/sarto && pip install ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch
COPY . /source
RUN pip install /source

FROM python:3.11-slim

COPY --from=build /opt/sarto /opt/sarto
# A new volume takes its folder's mode, and a compose file may choose another user.
RUN useradd --uid 1000 --no-create-home sarto && install -d -m 1777 /fed /site /work
ENV PATH=/opt/sarto/bin:$PATH HOME=/tmp USER=sarto PYTHONUNBUFFERED=1
USER 1000
WORKDIR /work
EXPOSE 9092
CMD ["sarto", "--help"]
