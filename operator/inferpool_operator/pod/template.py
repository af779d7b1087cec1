"""The whole pod template. Any change to what this builds restarts workers."""

from inferpool.names import POOL_LABEL
from inferpool.pool import InferencePool, PoolSpec
from inferpool_operator import marks
from inferpool_operator.objects import Json, digest, without_empty
from inferpool_operator.pod import api_keys, onnx_worker, outside_engine, storage
from inferpool_operator.pod.containers import WORKER
from inferpool_operator.pod.merge import merge
from inferpool_operator.settings import Placement, Settings

# After draining, a worker needs a moment to exit, and an outside engine stops only then.
_EXIT_SECONDS = 15
_NOT_IN_THE_POD = {"replicas", "autoscaling", "allow_downtime", "hold_seconds", "weight"}


class BadTemplate(ValueError):
    """`spec.podTemplate` does not have the shape of a pod template."""


def spec_digest(spec: PoolSpec) -> str:
    """Changes when the pool's owner changes the workers, and not when a release adds a field."""
    unused = _NOT_IN_THE_POD | ({"extra_routes", "health_path"} if spec.engine == "onnx" else set())
    return digest(spec.model_dump(mode="json", exclude=unused, exclude_defaults=True))


def _resources(spec: PoolSpec, placement: Placement, gpu_resource: str) -> Json:
    limits = spec.resources.limits | ({gpu_resource: spec.gpus} if spec.gpus else {})
    # A default request could be above the pool's own limit.
    defaults = {name: value for name, value in placement.requests.items() if name not in limits}
    return without_empty({"requests": defaults | spec.resources.requests, "limits": limits})


def _environment(spec: PoolSpec, settings: Settings, engine_env: list[Json]) -> list[Json]:
    env: list[Json] = [
        {"name": "HF_HOME", "value": storage.CACHE_PATH},
        {"name": "HOME", "value": storage.SCRATCH_PATH},
    ]
    env += [*engine_env, *settings.worker_env]
    if spec.token_secret:
        token = {"secretKeyRef": spec.token_secret.model_dump()}
        env.append({"name": "HF_TOKEN", "valueFrom": token})
    return list({entry["name"]: entry for entry in env}.values())


def _generated(
    pool: InferencePool, settings: Settings, commit: str | None, router_image: str
) -> Json:
    spec = pool.spec
    placement = settings.workers.gpu if spec.gpus else settings.workers.cpu
    volumes, mounts = storage.volumes_and_mounts(spec, settings.model_cache)
    if spec.engine == "onnx":
        engine, others = onnx_worker.container(pool, settings), []
    else:
        engine = outside_engine.container(pool, settings, commit)
        others = [outside_engine.router(pool, settings, commit, router_image)]
    worker = engine | {
        "name": WORKER,
        "image": spec.image or engine["image"],
        "env": _environment(spec, settings, engine["env"]),
        "resources": _resources(spec, placement, settings.workers.gpu_resource),
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",  # the status quotes its last line
    }
    containers = [without_empty(worker), *others]
    if settings.auth:
        containers[-1] = api_keys.checking_keys(containers[-1])
        volumes.append(api_keys.volume(settings.auth))
    pod = {
        "containers": containers,
        "volumes": volumes,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": spec.drain_seconds + _EXIT_SECONDS,
        "securityContext": {
            **storage.identity(settings.model_cache),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "nodeSelector": placement.node_selector,
        "tolerations": placement.tolerations,
        "imagePullSecrets": settings.image_pull_secrets,
    }
    metadata = {
        "labels": {"app.kubernetes.io/name": "inferpool", "app.kubernetes.io/component": "worker"},
        "annotations": {"kubectl.kubernetes.io/default-container": WORKER},
    }
    return {"metadata": metadata, "spec": without_empty(pod)}


def _engine_as_native_sidecar(pod: Json) -> Json:
    """Kubernetes stops a native sidecar last, so the engine runs on while its router drains."""
    engine, *others = pod["containers"]
    first = [*pod.get("initContainers", []), engine | {"restartPolicy": "Always"}]
    return pod | {"initContainers": first, "containers": others}


def build(pool: InferencePool, settings: Settings, commit: str | None, router_image: str) -> Json:
    """`commit` and `router_image` matter only to outside engines."""
    template = merge(_generated(pool, settings, commit, router_image), pool.spec.pod_template)
    ours = {
        "labels": {POOL_LABEL: pool.metadata.name},
        "annotations": {marks.SPEC_DIGEST: spec_digest(pool.spec)},
    }
    template = merge(template, {"metadata": ours})
    match template:
        case {"spec": {"containers": [{"name": "worker"}, *_]} as pod} if isinstance(
            pod.get("initContainers", []), list
        ):
            if pool.spec.engine != "onnx":
                template["spec"] = _engine_as_native_sidecar(pod)
            return dict(template)
    raise BadTemplate("podTemplate: spec must be an object, and its containers lists of objects")
