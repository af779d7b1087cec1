# Whole references. `make push REGISTRY=...` builds the first three and prints these values.
images:
  control: inferpool-control:0.1.0
  workerCpu: inferpool-worker-cpu:0.1.0
  workerGpu: inferpool-worker-gpu:0.1.0
  vllm: vllm/vllm-openai:v0.36.0
  sglang: lmsysorg/sglang:v1.0.1
# As `- name: NAME`. The Secrets must exist wherever pools and sidecars run.
imagePullSecrets: []

# Where pools may live. Default: the release's namespace. Applications may live anywhere.
namespaces: []
allNamespaces: false

# API keys, which the shared router and every worker check. `inferpool keys` manages them.
auth:
  enabled: true
  # A Secret of your own with the entry keys.json, in the release's namespace.
  # Default: <release>-keys, which is made with a first key and outlasts the release.
  existingSecret: ""

crd:
  # Turn this off for a second release in the same cluster.
  install: true

# The workers' HF_HOME: downloads and converted graphs. Without one, each new pod starts cold.
# Every pool can write to it, so share it only among pools that trust each other.
modelCache:
  # A PersistentVolumeClaim of this name in each pool namespace.
  claimName: ""
  # Or a folder on each node, and the user who owns it. Workers then run as that user.
  hostPath: ""
  hostPathOwner: 0

# Environment variables for every worker, such as HF_ENDPOINT or HTTPS_PROXY.
workerEnv: []

workers:
  # What the pods of pools without and with `gpus` get, unless the pool says otherwise.
  cpu:
    requests: {cpu: 100m, memory: 1Gi}
    nodeSelector: {}
    tolerations: []
  gpu:
    requests: {cpu: 100m, memory: 4Gi}
    nodeSelector: {}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  gpuResource: nvidia.com/gpu
  # How long a worker may take to download and load its model.
  startupSeconds: 3600
  # How many pools roll at once when a change of these values changes their pods.
  maxConcurrentUpgrades: 3

router:
  replicas: 2
  # How long a stopping router lets its requests finish.
  drainSeconds: 120
  # Further flags; see `inferpool router --help`.
  args: []
  service:
    type: ClusterIP
    annotations: {}
  # Request bodies may take half of the memory limit.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

operator:
  args: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

# The router in pods labelled `inferpool.dev/sidecar: "true"`.
sidecar:
  enabled: true
  # Where such pods may live. Default: everywhere, for which the operator may list all pods.
  namespaces: []
  args: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}

# For the Prometheus Operator. Each is left out while its CRD is absent.
serviceMonitor: # routers and the operator
  enabled: false
  labels: {}
podMonitor: # workers and sidecars
  enabled: false
  labels: {}
prometheusRule: # the alerts of files/alerts.yaml
  enabled: false
  labels: {}

# files/dashboard.json in a ConfigMap, with the label by which Grafana's sidecar finds it.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

tracing:
  # An OTLP/HTTP collector for the spans of routers, sidecars and built-in workers,
  # such as http://otel-collector.monitoring:4318. Changing it rolls every pool.
  endpoint: ""

# Lets only routers, sidecars and the operator reach the workers.
networkPolicy:
  enabled: false
  # Further NetworkPolicy peers, such as Prometheus or pods with a hand-written sidecar.
  extraPeers: []
