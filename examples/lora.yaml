# One copy of the weights serves "base", "legal" and "support". The adapters are yours, in PEFT's
# format, in folders on the PersistentVolumeClaim "loras". For `inferpool up`, give a folder's path
# or hf://owner/repo as each source.
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: base
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  adapters:
    - {name: legal, source: pvc://loras/legal}
    - {name: support, source: pvc://loras/support}
