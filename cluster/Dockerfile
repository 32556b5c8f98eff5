# One image for the head, the CPU nodes and the GPU nodes. CUDA's libraries come from pip, and its driver from the host.
#   docker build --file cluster/Dockerfile --tag YOUR_REGISTRY/raypipe:0.2.0 .
FROM python:3.11-slim

# KubeRay's health probes call wget, and the head that Ray's launcher starts sets up workers with ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/raypipe
COPY pyproject.toml README.md ./
COPY raypipe raypipe
RUN pip install --no-cache-dir '.[cuda13]' 'ray[default]==2.61.*' boto3 timm

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
COPY examples examples
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
