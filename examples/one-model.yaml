# The least that a pool needs. Callers ask for the model "smol".
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: smol
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
