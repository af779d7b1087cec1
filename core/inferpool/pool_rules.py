"""What must hold between the fields of a pool's spec.

Each rule is written twice, side by side: in Python for pool files, and in CEL for the API server.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from inferpool.sources import HubSource, parse_source

if TYPE_CHECKING:
    from inferpool.pool import PoolSpec


class Rule(NamedTuple):
    message: str
    holds: Callable[["PoolSpec"], bool]
    cel: str


def _names_hub_folder(text: str) -> bool:
    source = parse_source(text)
    return isinstance(source, HubSource) and bool(source.folder)


def _has_defaults(spec: "PoolSpec", *names: str) -> bool:
    return any(getattr(spec.defaults, name, None) is not None for name in names)


_HUB_FOLDER = "'^hf://[^/]+/[^/@]+/[^@]'"

SPEC_RULES = (
    Rule(
        "autoscaling.minReplicas must not be above maxReplicas",
        lambda s: not s.autoscaling or s.autoscaling.min_replicas <= s.autoscaling.max_replicas,
        "!has(self.autoscaling) || self.autoscaling.minReplicas <= self.autoscaling.maxReplicas",
    ),
    Rule(
        "capabilities is required for the vllm, sglang and custom engines",
        lambda s: s.engine == "onnx" or s.capabilities is not None,
        "self.engine == 'onnx' || has(self.capabilities)",
    ),
    Rule(
        "image is required for the custom engine",
        lambda s: s.engine != "custom" or s.image is not None,
        "self.engine != 'custom' || has(self.image)",
    ),
    Rule(
        "adapters must have different names",
        lambda s: len({adapter.name for adapter in s.adapters}) == len(s.adapters),
        "!has(self.adapters)"
        " || self.adapters.all(a, self.adapters.exists_one(b, a.name == b.name))",
    ),
    Rule(
        "defaults.adapter must name one of adapters",
        lambda s: not s.defaults or s.defaults.adapter in (None, *(a.name for a in s.adapters)),
        "!has(self.defaults) || !has(self.defaults.adapter)"
        " || has(self.adapters) && self.adapters.exists(a, a.name == self.defaults.adapter)",
    ),
    Rule(
        "ask for GPUs with gpus, not in resources",
        lambda s: "nvidia.com/gpu" not in s.resources.limits | s.resources.requests,
        "!self.?resources.?limits[?'nvidia.com/gpu'].hasValue()"
        " && !self.?resources.?requests[?'nvidia.com/gpu'].hasValue()",
    ),
    Rule(
        "speechToText and textToSpeech need the onnx engine",
        lambda s: s.engine == "onnx" or not (s.speech_to_text or s.text_to_speech),
        "self.engine == 'onnx' || !(has(self.speechToText) || has(self.textToSpeech))",
    ),
    Rule(
        "a default adapter or language needs the onnx engine",
        lambda s: (
            s.engine == "onnx"
            or not _has_defaults(s, "adapter", "source_language", "target_language")
        ),
        "self.engine == 'onnx' || !has(self.defaults) || !(has(self.defaults.adapter)"
        " || has(self.defaults.sourceLanguage) || has(self.defaults.targetLanguage))",
    ),
    Rule(
        "defaults.sampling needs the onnx or vllm engine",
        lambda s: s.engine in ("onnx", "vllm") or not _has_defaults(s, "sampling"),
        "self.engine in ['onnx', 'vllm'] || !self.?defaults.?sampling.hasValue()",
    ),
    Rule(
        "a custom engine takes its reasoning parser from args, not from defaults",
        lambda s: s.engine != "custom" or not _has_defaults(s, "reasoning_parser"),
        "self.engine != 'custom' || !self.?defaults.?reasoningParser.hasValue()",
    ),
    Rule(
        "only the onnx engine opens a folder inside an hf:// repository",
        lambda s: s.engine == "onnx" or not _names_hub_folder(s.model),
        f"self.engine == 'onnx' || !self.model.matches({_HUB_FOLDER})",
    ),
    Rule(
        "with this engine, an adapter from hf:// takes no folder and no revision",
        lambda s: (
            s.engine == "onnx"
            or not any(
                _names_hub_folder(a.source) or (a.source.startswith("hf://") and "@" in a.source)
                for a in s.adapters
            )
        ),
        "self.engine == 'onnx' || !has(self.adapters)"
        " || !self.adapters.exists(a, a.source.matches('^hf://[^/]+/[^/@]+(/.|@)'))",
    ),
    # SGLang would answer a plain adapter name from the base model, without a word.
    Rule(
        "sglang selects adapters by a name of the form base:adapter",
        lambda s: s.engine != "sglang" or all(":" in adapter.name for adapter in s.adapters),
        "self.engine != 'sglang' || !has(self.adapters)"
        " || self.adapters.all(a, a.name.contains(':'))",
    ),
    Rule(
        "sglang takes no colon in servedNames",
        lambda s: s.engine != "sglang" or not any(":" in name for name in s.served_names or ()),
        "self.engine != 'sglang' || !has(self.servedNames)"
        " || !self.servedNames.exists(name, name.contains(':'))",
    ),
)
