# From the repository's root. KIND is as for tools/install.py:
#     docker build -f docker/Dockerfile -t sarto:0.6.0 .
#     docker build -f docker/Dockerfile -t sarto:0.6.0-cuda --build-arg KIND=gpu .
#     docker build -f docker/Dockerfile -t sarto:0.6.0-site --build-arg KIND=tables .
ARG BASE=python:3.11-slim
FROM $BASE

ARG KIND=cpu
# A wheel or a requirement, in place of the pinned torch.
ARG TORCH=
# A change of sarto's own code leaves this layer as it is.
COPY pyproject.toml constraints.txt /source/
COPY tools/install.py /source/tools/
RUN PIP_NO_CACHE_DIR=1 python3 /source/tools/install.py /opt/sarto $KIND --only dependencies ${TORCH:+--torch "$TORCH"}

COPY . /source
# A new volume takes its folder's mode, and a compose file may choose another user.
RUN PIP_NO_CACHE_DIR=1 python3 /source/tools/install.py /opt/sarto $KIND --only sarto \
    && useradd --uid 1000 --no-create-home sarto && install -d -m 1777 /fed /site /work
ENV PATH=/opt/sarto/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp USER=sarto PYTHONUNBUFFERED=1
USER 1000
WORKDIR /work
EXPOSE 9092
CMD ["sarto", "--help"]
