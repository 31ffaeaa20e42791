# The moderation service: Redis, PostgreSQL, a model worker on the CPU, a moderation worker and the
# server. See docs/operations.md.
name: jevfilter-moderation

x-service: &service
  build:
    context: ..
    dockerfile: docker/Dockerfile
  user: "10001"
  depends_on:
    redis: {condition: service_healthy}
    postgresql: {condition: service_healthy}
  stop_grace_period: 30s # Longer than --drain.
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped

x-environment: &environment
  JEVFILTER_JUDGE: redis://redis:6379
  JEVFILTER_REDIS_PASSWORD: ${JEVFILTER_REDIS_PASSWORD}
  JEVFILTER_DATABASE: postgresql://jevfilter@postgresql:5432/jevfilter
  PGPASSWORD: ${JEVFILTER_POSTGRES_PASSWORD}
  NO_PROXY: &direct localhost,127.0.0.1${NO_PROXY:+,${NO_PROXY}}
  no_proxy: *direct

services:
  redis:
    extends: {file: services.yaml, service: redis}
    # Redis alone holds a post until it has a verdict, so every write goes to disk.
    command:
      - redis-server
      - --requirepass
      - ${JEVFILTER_REDIS_PASSWORD:?set it to a long random string}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - noeviction

  postgresql:
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: jevfilter
      POSTGRES_PASSWORD: ${JEVFILTER_POSTGRES_PASSWORD:?set it to a long random string}
    healthcheck:
      # Over TCP, since the image's temporary server answers on the socket during the first start.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, jevfilter]
      interval: 5s
      timeout: 3s
      start_period: 1m
    volumes:
      - postgresql:/var/lib/postgresql/data
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped

  worker:
    extends: {file: services.yaml, service: worker}
    command: [--judge, local, --warm, "${JEVFILTER_POLICY:-safety}"]
    depends_on:
      redis: {condition: service_healthy}

  moderation-worker:
    <<: *service
    entrypoint: [jevfilter, moderation-worker, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
    command: [--policy, "${JEVFILTER_POLICY:-safety}"]
    environment: *environment
    ports:
      - 127.0.0.1:9480-9495:9464 # Metrics.

  server:
    <<: *service
    # Once any key has existed, every call needs one. Nobody sees this one, and it is revoked.
    entrypoint:
      - sh
      - -c
      - >-
        jevfilter keys add install-placeholder >/dev/null;
        jevfilter keys revoke install-placeholder && exec jevfilter serve "$$@"
      - serve
    command: [--host, 0.0.0.0, --port, "8080", --policy, "${JEVFILTER_POLICY:-safety}"]
    environment:
      <<: *environment
      FORWARDED_ALLOW_IPS:
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')
      interval: 10s
      timeout: 5s
      start_period: 15m
    ports:
      - 127.0.0.1:8080:8080

volumes:
  postgresql:
  redis:
  worker:
