# Behind a mirror, name a Debian 12 image whose apt and pip use it.
ARG BASE_IMAGE=debian:bookworm-20251103-slim@sha256:936abff852736f951dab72d91a1b6337cf04217b2a77a5eaadc7c0f2f1ec1758
FROM $BASE_IMAGE

# wget is here only for KubeRay's health checks, which must not go to a proxy.
# Debian keeps only the newest security update of a package, so the release is the pin.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl python3-venv redis-server tini wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/rollick \
    && ln -s /opt/rollick/bin/activate /etc/profile.d/rollick.sh \
    && useradd --create-home --uid 10001 rollick \
    && install -d -o rollick -g rollick /runs /data /secrets \
    && echo 'use_proxy = off' >> /etc/wgetrc \
    && echo '{}' > /home/rollick/ray_bootstrap_config.yaml

# With that file and these two settings, Ray sends no report and asks no cloud metadata host.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    RAY_JOB_STOP_WAIT_TIME_S=120 \
    RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=50 \
    ROLLICK_RUNS=/runs \
    PYTHONUNBUFFERED=1 \
    PATH=/opt/rollick/bin:$PATH

# GKE mounts the NVIDIA driver here, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin

# For a GPU, build with TORCH=torch===2.13.0, which can only be PyPI's CUDA 13 build.
ARG TORCH=torch==2.13.0+cpu
ARG TORCH_LINKS=https://download.pytorch.org/whl/cpu/torch/
COPY deploy/constraints.txt /src/
RUN pip install --no-cache-dir --constraint /src/constraints.txt --find-links "$TORCH_LINKS" "$TORCH" \
    && pip install --no-cache-dir --requirement /src/constraints.txt

# Each folder goes where its link points from, since a checkout on Windows has no links.
COPY pyproject.toml README.md LICENSE /src/
COPY rollick/*.py rollick/py.typed /src/rollick/
COPY actors /src/rollick/actors
COPY agents /src/rollick/agents
COPY analysis /src/rollick/analysis
COPY cli /src/rollick/cli
COPY cluster /src/rollick/cluster
COPY core /src/rollick/core
COPY envs /src/rollick/envs
COPY learner /src/rollick/learner
COPY models /src/rollick/models
COPY replay /src/rollick/replay
COPY training /src/rollick/training
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[rllib]" && rm -rf /src

USER 10001
WORKDIR /runs
CMD ["rollick", "--help"]
