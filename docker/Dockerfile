# The image of both workers and the server. Build it from the project's root:
#   docker build -f docker/Dockerfile .
FROM python:3.11-slim

# `local` runs the models on the CPU. `vllm-client` leaves them to a vLLM server.
ARG JUDGE=local
# What the server and the moderation worker need. `worker` is enough for a model worker.
ARG EXTRAS=server,postgresql,detectors

WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY jevfilter jevfilter
COPY integrations integrations
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[worker,otel,${JUDGE},${EXTRAS}]" \
    && useradd --create-home --uid 10001 worker

# Models are downloaded to this user's home, which should be a volume.
USER 10001
WORKDIR /home/worker

HEALTHCHECK --interval=10s --timeout=5s --start-period=15m \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
ENTRYPOINT ["jevfilter", "worker", "--metrics-host", "0.0.0.0", "--metrics-port", "9464"]
