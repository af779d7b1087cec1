apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: chat
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: embed
spec:
  model: hf://Xenova/all-MiniLM-L6-v2
