"""Specs that the Python schema and the API server must judge alike."""

MODEL = {"model": "hf://owner/repo"}
VLLM = MODEL | {"engine": "vllm", "capabilities": ["chat"]}
SGLANG = VLLM | {"engine": "sglang"}
CUSTOM = VLLM | {"engine": "custom", "image": "engine:1"}
ADAPTER = {"name": "legal", "source": "pvc://loras/legal"}

EVERYTHING = {
    "model": "hf://owner/repo/folder@v1",
    "tokenSecret": {"name": "hub", "key": "secret"},
    "servedNames": ["assistant", "owner/repo:8b"],
    "capabilities": ["chat", "long_context"],
    "gpus": 2,
    "autoscaling": {"minReplicas": 1, "maxReplicas": 2, "targetConcurrency": 4, "idleSeconds": 9},
    "allowDowntime": True,
    "holdSeconds": 7,
    "weight": 3,
    "adapters": [ADAPTER],
    "speechToText": "hf://owner/ears",
    "textToSpeech": "hf://owner/voice",
    "defaults": {"sampling": {"topP": 0.5}, "adapter": "legal", "reasoningParser": "think"},
    "image": "worker:2",
    "maxConcurrency": 5,
    "drainSeconds": 30,
    "allowedMediaHosts": ["media.example.com"],
    "extraRoutes": ["/score"],
    "resources": {"requests": {"cpu": "50m"}, "limits": {"memory": "512Mi", "cpu": 1}},
    "args": ["--threads=1"],
}
GOOD_SPECS = {
    "least": MODEL,
    "everything": EVERYTHING,
    "vllm": VLLM | {"model": "/model", "gpus": 2, "defaults": {"sampling": {"maxTokens": 9}}},
    "sglang": SGLANG | {"model": "/model", "adapters": [ADAPTER | {"name": "base:legal"}]},
    "custom": CUSTOM | {"model": "/model"},
}

# By the message of the rule that each breaks.
BROKEN_RULES = {
    "autoscaling.minReplicas must not be above maxReplicas": (
        MODEL | {"autoscaling": {"minReplicas": 9}}
    ),
    "capabilities is required for the vllm, sglang and custom engines": MODEL | {"engine": "vllm"},
    "image is required for the custom engine": VLLM | {"engine": "custom"},
    "adapters must have different names": MODEL | {"adapters": [ADAPTER, ADAPTER]},
    "defaults.adapter must name one of adapters": MODEL | {"defaults": {"adapter": "legal"}},
    "ask for GPUs with gpus, not in resources": (
        MODEL | {"resources": {"limits": {"nvidia.com/gpu": 1}}}
    ),
    "speechToText and textToSpeech need the onnx engine": VLLM | {"speechToText": "/ears"},
    "a default adapter or language needs the onnx engine": (
        VLLM | {"defaults": {"sourceLanguage": "en"}}
    ),
    "defaults.sampling needs the onnx or vllm engine": (
        SGLANG | {"defaults": {"sampling": {"topK": 1}}}
    ),
    "a custom engine takes its reasoning parser from args, not from defaults": (
        CUSTOM | {"defaults": {"reasoningParser": "think"}}
    ),
    "only the onnx engine opens a folder inside an hf:// repository": (
        VLLM | {"model": "hf://owner/repo/folder"}
    ),
    "with this engine, an adapter from hf:// takes no folder and no revision": (
        VLLM | {"adapters": [ADAPTER | {"source": "hf://owner/lora@v1"}]}
    ),
    "sglang selects adapters by a name of the form base:adapter": SGLANG | {"adapters": [ADAPTER]},
    "sglang takes no colon in servedNames": SGLANG | {"servedNames": ["llama:8b"]},
}

# By the field that the error must name.
BAD_FIELDS = {
    "spec.model": {"model": "s3://bucket/model"},
    "spec.engine": MODEL | {"engine": "tgi"},
    "spec.replicas": MODEL | {"replicas": -1},
    "gpuCount": MODEL | {"gpuCount": 2},
    "spec.capabilities": MODEL | {"capabilities": ["Not A Label"]},
    "spec.defaults.sampling.topP": MODEL | {"defaults": {"sampling": {"topP": 0}}},
    "spec.resources.limits.memory": MODEL | {"resources": {"limits": {"memory": "4 GB"}}},
}
