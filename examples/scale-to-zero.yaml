# In a cluster, this pool has no worker after five idle minutes. The next request wakes it, and
# waits in the router meanwhile. Set the chart's modelCache, so that waking downloads nothing.
# `inferpool up` does not scale, and runs one worker.
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: on-demand
spec:
  model: hf://cross-encoder/ms-marco-MiniLM-L6-v2
  autoscaling:
    minReplicas: 0
    maxReplicas: 4
    targetConcurrency: 8
    idleSeconds: 300
  holdSeconds: 120
