# Two pools behind one name. Text goes to the cheaper pool, and a conversation moves to the
# vision pool when an image appears in it.
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: text
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  servedNames: [assistant]
---
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: vision
spec:
  model: hf://HuggingFaceTB/SmolVLM-256M-Instruct
  servedNames: [assistant]
