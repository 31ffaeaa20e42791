# What the compose files share. Start one of those, not this.
services:
  redis:
    image: redis:8.2
    user: redis
    command:
      - redis-server
      - --requirepass
      - ${JEVFILTER_REDIS_PASSWORD:?set it to a long random string}
      - --appendonly
      - "yes"
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${JEVFILTER_REDIS_PASSWORD}
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      timeout: 3s
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped

  worker:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    user: "10001"
    environment:
      JEVFILTER_REDIS: redis://redis:6379
      JEVFILTER_REDIS_PASSWORD: ${JEVFILTER_REDIS_PASSWORD}
      HF_TOKEN:
      # Docker hands containers its client's proxy, which cannot reach them.
      NO_PROXY: &direct localhost,127.0.0.1,vllm${NO_PROXY:+,${NO_PROXY}}
      no_proxy: *direct
    ports:
      - 127.0.0.1:9464-9479:9464 # Metrics. The range leaves room for --scale.
    volumes:
      - worker:/home/worker
    stop_grace_period: 30s # Longer than --drain.
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped
