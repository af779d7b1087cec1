"""A pool's spec in the words of vLLM (checked against 0.36) and SGLang (1.0)."""

import json

from inferpool.capabilities import CHAT, EMBEDDING, RERANK
from inferpool.pool import InferencePool, PoolSpec
from inferpool.sources import HubSource, parse_source
from inferpool_operator.pod.storage import locate

ENGINE_HOST = "127.0.0.1"
ENGINE_PORT = 8001


def repo_or_path(text: str) -> str:
    source = parse_source(text)
    return source.repo if isinstance(source, HubSource) else locate(text)


def _shared_flags(spec: PoolSpec, revision: str | None) -> list[str]:
    return [
        f"--host={ENGINE_HOST}",
        f"--port={ENGINE_PORT}",
        f"--tensor-parallel-size={max(spec.gpus, 1)}",
        *([f"--revision={revision}"] if revision else []),
        # With no list, both would fetch from any host. No host is called "none.invalid".
        "--allowed-media-domains",
        *(spec.allowed_media_hosts or ["none.invalid"]),
    ]


def _only_pools(spec: PoolSpec) -> bool:
    """Whether the model is to embed or rerank, and not to generate."""
    capabilities = set(spec.capabilities or ())
    return CHAT not in capabilities and bool(capabilities & {EMBEDDING, RERANK})


def _reasoning_flags(spec: PoolSpec, **parsers: str) -> list[str]:
    parser = spec.defaults and parsers.get(spec.defaults.reasoning_parser or "")
    return [f"--reasoning-parser={parser}"] if parser else []


def vllm(pool: InferencePool, revision: str | None) -> list[str]:
    spec = pool.spec
    flags = [repo_or_path(spec.model), *_shared_flags(spec, revision)]
    flags += ["--served-model-name", *pool.served_names]
    flags += _reasoning_flags(spec, think="deepseek_r1", harmony="openai_gptoss")
    if spec.max_concurrency:
        flags.append(f"--max-num-seqs={spec.max_concurrency}")
    if _only_pools(spec):
        flags.append("--runner=pooling")
    if spec.adapters:
        flags += ["--enable-lora", "--lora-modules"]
        flags += [
            json.dumps({"name": adapter.name, "path": repo_or_path(adapter.source)})
            for adapter in spec.adapters
        ]
    if spec.defaults and spec.defaults.sampling:
        sampling = spec.defaults.sampling.model_dump(exclude_none=True)
        if "max_tokens" in sampling:
            sampling["max_new_tokens"] = sampling.pop("max_tokens")
        flags.append(f"--override-generation-config={json.dumps(sampling)}")
    return flags


def sglang(pool: InferencePool, revision: str | None) -> list[str]:
    spec = pool.spec
    flags = [f"--model-path={repo_or_path(spec.model)}", *_shared_flags(spec, revision)]
    flags.append(f"--served-model-name={pool.served_names[0]}")  # it answers to any name
    flags += _reasoning_flags(spec, think="deepseek-r1", harmony="gpt-oss")
    if spec.max_concurrency:
        flags.append(f"--max-running-requests={spec.max_concurrency}")
    if _only_pools(spec):
        flags.append("--is-embedding")
    if spec.adapters:
        flags += ["--enable-lora", "--lora-paths"]
        flags += [
            f"{adapter.name.partition(':')[2]}={repo_or_path(adapter.source)}"
            for adapter in spec.adapters
        ]
    return flags
