"""The `inferpool worker` arguments for a pool: the same in a pod and under `inferpool up`."""

from collections.abc import Callable

from inferpool.pool import InferencePool


def worker_arguments(pool: InferencePool, locate: Callable[[str], str]) -> list[str]:
    """`locate` turns a source as the pool writes it into one that the worker can open."""
    spec = pool.spec
    options = [
        ("model", locate(spec.model)),
        *(("name", name) for name in pool.served_names),
        ("device", "cuda" if spec.gpus else "cpu"),
        *(("capability", word) for word in spec.capabilities or ()),
        *(("adapter", f"{adapter.name}={locate(adapter.source)}") for adapter in spec.adapters),
        ("speech-to-text", spec.speech_to_text and locate(spec.speech_to_text)),
        ("text-to-speech", spec.text_to_speech and locate(spec.text_to_speech)),
        *(("allowed-media-host", host) for host in spec.allowed_media_hosts),
        (
            "defaults",
            spec.defaults and spec.defaults.model_dump_json(by_alias=True, exclude_none=True),
        ),
        ("max-concurrency", spec.max_concurrency),
        ("drain-seconds", spec.drain_seconds),
    ]
    flags = [f"--{name}={value}" for name, value in options if value is not None]
    return ["worker", *flags, *spec.args]
