# Two teams share a pool. The help desk goes first, and the nightly job has two requests at a time.
# Tenants are not part of a pool: each command adds one, and prints its key.
#
#   inferpool keys create helpdesk --model shared --priority 1
#   inferpool keys create nightly --model shared --max-concurrency 2 --requests-per-minute 60
#
# In a cluster, add `-n inferpool`. On one machine, add `--file keys.json`, and then run
# `inferpool up examples/tenants.yaml --keys keys.json`.
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: shared
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  maxConcurrency: 8
