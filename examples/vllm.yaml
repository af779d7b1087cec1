# A model that the built-in worker cannot run, on vLLM with two GPUs for each worker. It needs a
# cluster. A router in each pod advertises the capabilities, checks API keys and reports load.
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: qwen
spec:
  engine: vllm
  model: hf://Qwen/Qwen3-30B-A3B
  capabilities: [chat, streaming]
  gpus: 2 # also the tensor-parallel size
  maxConcurrency: 64
  autoscaling: {minReplicas: 1, maxReplicas: 4, targetConcurrency: 48}
  resources:
    requests: {cpu: 4, memory: 32Gi}
  args: [--max-model-len=16384]
