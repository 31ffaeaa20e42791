# Redis, DiffusionGemma on vLLM, and a worker between them. See docs/operations.md.
name: jevfilter

services:
  redis:
    extends: {file: services.yaml, service: redis}

  vllm:
    image: vllm/vllm-openai:v0.35.0
    user: "2000:0" # The image's own unprivileged user.
    # The pinned commit is the default model's. For another model the second --revision wins.
    command: >-
      ${JEVFILTER_VLLM_MODEL:-google/diffusiongemma-26B-A4B-it}
      --revision=${JEVFILTER_VLLM_REVISION:-f7f5b7f5fa82ffc52addd066915886d497f5517b}
      ${JEVFILTER_VLLM_MODEL:+--revision=${JEVFILTER_VLLM_REVISION:-main}}
      '--diffusion-config={"canvas_length":64}'
      --max-model-len=8192
      --max-num-seqs=32
      --max-num-batched-tokens=8192
      --enable-per-request-metrics
      --scheduling-policy=priority
      --language-model-only
    environment:
      HF_TOKEN:
      VLLM_NO_USAGE_STATS: "1"
      DO_NOT_TRACK: "1"
      # Docker hands containers its client's proxy, which cannot reach them.
      NO_PROXY: &direct localhost,127.0.0.1,vllm${NO_PROXY:+,${NO_PROXY}}
      no_proxy: *direct
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')
      interval: 10s
      timeout: 5s
      start_period: 60m # The first start downloads 52 GB.
    volumes:
      - vllm:/home/vllm
    shm_size: 8gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
    security_opt: [no-new-privileges:true]
    restart: unless-stopped

  worker:
    extends: {file: services.yaml, service: worker}
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {JUDGE: vllm-client, EXTRAS: worker}
    # The worker's tokenizer is pinned likewise. For another model it takes the latest.
    command: >-
      --judge=vllm:http://vllm:8000?tokenizer=google/diffusiongemma-26B-A4B-it@${JEVFILTER_VLLM_REVISION:-f7f5b7f5fa82ffc52addd066915886d497f5517b}
      ${JEVFILTER_VLLM_MODEL:+--judge=vllm:http://vllm:8000}
    depends_on:
      redis: {condition: service_healthy}
      vllm: {condition: service_healthy}

volumes:
  redis:
  vllm:
  worker:
