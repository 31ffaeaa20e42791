# See docs/kubernetes.md.

image:
  # Required. No image is published: build docker/Dockerfile, and push it to your registry.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# A Secret that you make. It needs JEVFILTER_REDIS and JEVFILTER_DATABASE, which are URLs.
# It may have JEVFILTER_REDIS_PASSWORD, JEVFILTER_WEBHOOK_SECRET and HF_TOKEN.
secret: jevfilter

# Policies, certificates and tenants.toml, by name. Every pod has them in /etc/jevfilter.
files: {}
# Built-in policies, or names from `files`.
moderationPolicies: [safety]
filterPolicies: [relevance]

# How long a stopping worker has to finish its items. It requeues the rest.
drainSeconds: 25

server:
  enabled: true
  replicas: 2
  # The addresses or networks of your ingress proxies, whose X-Forwarded-For is believed.
  trustedProxies: []
  service:
    type: ClusterIP
    port: 8080
  # Each of the three parts takes these: further flags, variables, and the pod's own settings.
  args: []
  env: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

moderationWorker:
  enabled: true
  replicas: 1
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 4
    # Waiting posts for each worker.
    target: 500
  args: []
  env: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

modelWorker:
  replicas: 1
  # Without vLLM: the judge, and the policies whose models are loaded before work is taken.
  judge: local
  warm: [relevance, safety]
  # A PersistentVolumeClaim for the weights. Without one, every new pod downloads them.
  cacheClaim: ""
  # The longest that downloading and loading may take.
  startupSeconds: 3600
  # The new pod starts first, which takes a spare GPU. With none, swap the two numbers.
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 4
    # Waiting and running items, as a share of the workers' capacity.
    target: 0.7
  args: []
  env: []
  # With vLLM, the worker itself needs only 1 core and about 1 GB.
  resources:
    requests: {cpu: "1", memory: 3Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# A vLLM server in each model worker's pod.
vllm:
  enabled: false
  image: vllm/vllm-openai:v0.35.0
  model: google/diffusiongemma-26B-A4B-it
  # A commit of that model. Change the two together.
  revision: f7f5b7f5fa82ffc52addd066915886d497f5517b
  args:
    - --diffusion-config={"canvas_length":64}
    - --max-model-len=8192
    - --max-num-seqs=32
    - --max-num-batched-tokens=8192
    - --enable-per-request-metrics
    - --scheduling-policy=priority
    - --language-model-only
  env: []
  sharedMemory: 8Gi
  resources:
    requests: {cpu: "4", memory: 32Gi}
    limits: {nvidia.com/gpu: 1}

monitoring:
  # Where KEDA reads the backlog. Required for autoscaling.
  prometheusUrl: ""
  # A PodMonitor and a PrometheusRule, for the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap, for Grafana's dashboard sidecar.
  dashboard: false
  # Labels that your Prometheus selects the first two by.
  labels: {}
