apiVersion: v2
name: jevfilter
description: The HTTP server, moderation workers, and model workers on CPUs or beside vLLM.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0" # For sidecar containers.
