# A separate stage, so that only a change of the dependencies installs them again.
FROM python:3.14-slim AS requirements
COPY pyproject.toml /
RUN python -c "import tomllib; p = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['cluster'], sep='\n')" >/requirements.txt

FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# The default torch for Linux runs on CPUs and on NVIDIA GPUs, so one image serves every node.
# An index of CPU-only builds makes the image several gigabytes smaller.
ARG TORCH_INDEX=
COPY constraints.txt /build/
RUN pip install -c /build/constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch

COPY --from=requirements /requirements.txt /build/
RUN pip install -c /build/constraints.txt -r /build/requirements.txt

# Without ray_bootstrap_config.yaml in its home, a Ray head queries cloud metadata addresses.
RUN useradd --create-home --uid 1000 sweeper \
    && echo '{}' >/home/sweeper/ray_bootstrap_config.yaml \
    && install -d -o sweeper /workspace /artifacts /data

# As in sweeper/network_isolation.py, for the processes that start before sweeper does.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    ORT_DISABLE_TELEMETRY=1

COPY . /build/
RUN pip install --no-deps /build && install -m 755 /build/docker/start.sh /usr/local/bin/start && rm -r /build

# The kernel's cache is keyed by CPU model. A node with another model compiles once, into its temporary directory.
RUN python -c "from trainers.kernel.library import load_kernel; load_kernel()" && rm -rf /tmp/sweeper-kernel-0

USER 1000
WORKDIR /home/sweeper
