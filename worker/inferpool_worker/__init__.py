"""The worker: runs a model on ONNX Runtime behind the OpenAI API."""

import os

# ONNX Runtime reads this once, when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# The tokenizer's own threads would compete with the model's.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
