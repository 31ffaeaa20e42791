# Redis, and a worker that runs the small models on the CPU. See docs/operations.md.
name: jevfilter

services:
  redis:
    extends: {file: services.yaml, service: redis}

  worker:
    extends: {file: services.yaml, service: worker}
    command: [--judge, local, --warm, relevance, --warm, safety]
    depends_on:
      redis: {condition: service_healthy}

volumes:
  redis:
  worker:
