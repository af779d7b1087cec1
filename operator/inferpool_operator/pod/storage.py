"""A worker's volumes: the model cache, scratch space, and the claims that the pool names."""

from inferpool.pool import PoolSpec
from inferpool.sources import ClaimSource, parse_source
from inferpool_operator.objects import Json, digest
from inferpool_operator.pod.containers import USER
from inferpool_operator.settings import ModelCache

CACHE_PATH = "/cache"
SCRATCH_PATH = "/tmp"
_CLAIMS_PATH = "/models"


def locate(text: str) -> str:
    """A source as the worker sees it: `pvc://` becomes the path where the claim is mounted."""
    source = parse_source(text)
    if isinstance(source, ClaimSource):
        return f"{_CLAIMS_PATH}/{source.claim}/{source.path}".rstrip("/")
    return text


def _claims(spec: PoolSpec) -> list[str]:
    texts = [spec.model, spec.speech_to_text, spec.text_to_speech]
    texts += [adapter.source for adapter in spec.adapters]
    sources = [parse_source(text) for text in texts if text]
    return sorted({source.claim for source in sources if isinstance(source, ClaimSource)})


def _cache_volume(cache: ModelCache) -> Json:
    if cache.claim_name:
        return {"persistentVolumeClaim": {"claimName": cache.claim_name}}
    if cache.host_path:
        return {"hostPath": {"path": cache.host_path, "type": "DirectoryOrCreate"}}
    return {"emptyDir": {}}


def volumes_and_mounts(spec: PoolSpec, cache: ModelCache) -> tuple[list[Json], list[Json]]:
    volumes = [{"name": "cache", **_cache_volume(cache)}, {"name": "scratch", "emptyDir": {}}]
    mounts: list[Json] = [
        {"name": "cache", "mountPath": CACHE_PATH},
        {"name": "scratch", "mountPath": SCRATCH_PATH},
    ]
    for claim in _claims(spec):
        # A pod that names one claim in two volumes never starts.
        name = "cache" if claim == cache.claim_name else f"claim-{digest(claim)}"
        if name != "cache":
            source = {"claimName": claim, "readOnly": True}
            volumes.append({"name": name, "persistentVolumeClaim": source})
        mounts.append({"name": name, "mountPath": f"{_CLAIMS_PATH}/{claim}", "readOnly": True})
    if spec.engine != "onnx":
        # Their processes talk through shared memory, of which a container has only 64 MB.
        volumes.append({"name": "shared-memory", "emptyDir": {"medium": "Memory"}})
        mounts.append({"name": "shared-memory", "mountPath": "/dev/shm"})
    return volumes, mounts


def identity(cache: ModelCache) -> Json:
    """The part of the pod's security context that lets it write to the cache."""
    user = cache.host_path_owner if cache.host_path else USER
    context: Json = {"runAsUser": user, "runAsGroup": USER, "runAsNonRoot": user != 0}
    if cache.claim_name:
        context |= {"fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"}
    return context
