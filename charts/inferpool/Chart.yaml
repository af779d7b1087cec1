apiVersion: v2
name: inferpool
description: Serve many models on Kubernetes behind one OpenAI-compatible address
version: 0.1.0
appVersion: 0.1.0
# Native sidecars, and the `sleep` hook with which routers leave their Service.
kubeVersion: ">=1.30.0-0"
