"""vLLM, SGLang or any other server on loopback, and the router that makes it look like a worker."""

import json

from inferpool.names import WORKER_PORT
from inferpool.pool import InferencePool
from inferpool.sources import HubSource, parse_source
from inferpool_operator.objects import Json
from inferpool_operator.pod import engine_flags
from inferpool_operator.pod.containers import (
    CONFINED,
    LISTEN_FLAGS,
    ROUTER,
    literal,
    probe,
    serving,
)
from inferpool_operator.pod.engine_flags import ENGINE_HOST, ENGINE_PORT
from inferpool_operator.settings import Settings

_ENGINE_URL = f"http://{ENGINE_HOST}:{ENGINE_PORT}"
_FETCH = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"


def _variables(**values: str) -> list[Json]:
    pairs = zip(values, literal(values.values()), strict=True)
    return [{"name": name, "value": value} for name, value in pairs]


def _health_probes(pool: InferencePool, startup_seconds: int) -> Json:
    # The kubelet cannot reach loopback, so the image's own Python asks.
    action = {"exec": {"command": ["python3", "-c", _FETCH, _ENGINE_URL + pool.spec.health_path]}}
    return {
        "startupProbe": probe(action, every=2, failures=max(startup_seconds // 2, 1)),
        "livenessProbe": probe(action, every=10, failures=6),
    }


def container(pool: InferencePool, settings: Settings, commit: str | None) -> Json:
    spec = pool.spec
    source = parse_source(spec.model)
    revision = commit or (source.revision if isinstance(source, HubSource) else None)
    # Both engines compile kernels as they start, and not only under HOME.
    common: Json = {"securityContext": CONFINED | {"readOnlyRootFilesystem": False}}
    if spec.engine == "custom":
        env = _variables(
            HOST=ENGINE_HOST,
            PORT=str(ENGINE_PORT),
            MODEL=engine_flags.repo_or_path(spec.model),
            MODEL_NAME=pool.served_names[0],
            REVISION=revision or "main",
        )
        return common | {"args": spec.args, "env": env}

    if spec.engine == "vllm":
        image, flags = settings.images.vllm, engine_flags.vllm(pool, revision)
        env = _variables(VLLM_NO_USAGE_STATS="1", VLLM_MEDIA_URL_ALLOW_REDIRECTS="0")
    else:
        image, flags = settings.images.sglang, engine_flags.sglang(pool, revision)
        # Otherwise each health check generates a token, and takes a second.
        env = _variables(SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION="0")
    # The last one counts. `--host 0.0.0.0`, as in most examples, would open a way round the keys.
    loopback = [f"--host={ENGINE_HOST}" for arg in spec.args if arg.startswith("--host")]
    return common | {
        "image": image,
        "command": [spec.engine, "serve"],
        "args": [*literal(flags), *spec.args, *loopback],
        # PyTorch asks for the user's name, and our user is not in their /etc/passwd.
        "env": [*env, *_variables(USER="inferpool")],
        **_health_probes(pool, settings.workers.startup_seconds),
    }


def router(pool: InferencePool, settings: Settings, commit: str | None, image: str) -> Json:
    spec = pool.spec
    names = [*pool.served_names, *(adapter.name for adapter in spec.adapters)]
    front = {
        "models": [{"id": name, "capabilities": spec.capabilities} for name in names],
        "max_concurrency": spec.max_concurrency,
        "revision": commit,
        "extra_routes": spec.extra_routes,
        "health_path": spec.health_path,
    }
    flags = [f"--worker={_ENGINE_URL}", f"--front={json.dumps(front)}"]
    return {
        "name": ROUTER,
        "image": image,
        "args": ["router", *LISTEN_FLAGS, *literal(flags), f"--drain-seconds={spec.drain_seconds}"],
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        "securityContext": CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **serving(WORKER_PORT, "http", settings.workers.startup_seconds),
    }
