"""The worker: runs a model on ONNX Runtime behind the OpenAI API."""

import os

# ONNX Runtime reads this once, when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
