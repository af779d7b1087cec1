# One in ten conversations with "writer" goes to the canary, and each stays with its pool. Here the
# canary tries other sampling; it could as well have another model, revision or image. The reply's
# header x-inferpool-pool says which one answered. To move traffic, which restarts nothing:
#
#   kubectl patch ipool writer-canary --type merge -p '{"spec": {"weight": 90}}'
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: writer-stable
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  servedNames: [writer]
  weight: 90
---
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: writer-canary
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  servedNames: [writer]
  weight: 10
  defaults:
    sampling: {temperature: 0.3, repetitionPenalty: 1.1}
