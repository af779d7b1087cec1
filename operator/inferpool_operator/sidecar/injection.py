"""The JSON patch that adds the router to an application's pod."""

from inferpool.names import ROUTER_PORT
from inferpool_operator import marks
from inferpool_operator.objects import Json, annotations_of
from inferpool_operator.pod.containers import CONFINED, USER, serving
from inferpool_operator.scaling.demand_endpoint import AUDIENCE
from inferpool_operator.settings import Settings, Sidecar

NAME = "inferpool-router"
ADMIN_PORT = 18080
_CREDENTIALS_PATH = "/var/run/secrets/inferpool.dev"
_STARTUP_SECONDS = 120

# Only the sidecar mounts this, so a pod that wants no token of its own still has none.
_CREDENTIALS: list[Json] = [
    {"serviceAccountToken": {"path": "token"}},
    {"serviceAccountToken": {"path": "operator-token", "audience": AUDIENCE}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {
        "downwardAPI": {
            "items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]
        }
    },
]


class CannotInject(ValueError):
    """The pod is refused with this message."""


def _containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"].get("containers", ())]


def _port(pod: Json, annotation: str, default: int, taken: set[int]) -> int:
    text = annotations_of(pod).get(annotation, str(default)).strip()
    if not (text.isdecimal() and len(text) <= 5 and 1024 <= int(text) <= 65535):
        raise CannotInject(f"{annotation} must be a port from 1024 to 65535, not {text!r}")
    if int(text) in taken:
        raise CannotInject(f"the pod already uses port {text}; move the sidecar with {annotation}")
    return int(text)


def _container(pod: Json, image: str, sidecar: Sidecar) -> Json:
    taken = {port["containerPort"] for each in _containers(pod) for port in each.get("ports", ())}
    port = _port(pod, marks.SIDECAR_PORT, ROUTER_PORT, taken)
    admin_port = _port(pod, marks.SIDECAR_ADMIN_PORT, ADMIN_PORT, taken | {port})
    return {
        "name": NAME,
        "image": image,
        "restartPolicy": "Always",  # a native sidecar: ready before the app, stopped after it
        "args": [
            "router",
            f"--port={port}",
            "--admin-host=0.0.0.0",
            f"--admin-port={admin_port}",
            f"--service-account-dir={_CREDENTIALS_PATH}",
            f"--operator-url={sidecar.operator_url}",
            f"--operator-token-file={_CREDENTIALS_PATH}/operator-token",
            *sidecar.args,
        ],
        "volumeMounts": [{"name": NAME, "mountPath": _CREDENTIALS_PATH, "readOnly": True}],
        "resources": sidecar.resources,
        "securityContext": {
            **CONFINED,
            "runAsNonRoot": True,
            "runAsUser": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **serving(admin_port, "inferpool-admin", _STARTUP_SECONDS),
    }


def patch_for(pod: Json, settings: Settings, sidecar: Sidecar) -> list[Json]:
    if any(container["name"] == NAME for container in _containers(pod)):
        return []
    spec = pod["spec"]
    container = _container(pod, settings.images.control, sidecar)
    secrets = spec.get("imagePullSecrets", [])
    lists = {
        # First, so that the application's own init containers can use it.
        "initContainers": [container, *spec.get("initContainers", ())],
        "volumes": [
            *spec.get("volumes", ()),
            {"name": NAME, "projected": {"sources": _CREDENTIALS}},
        ],
        "imagePullSecrets": secrets + [s for s in settings.image_pull_secrets if s not in secrets],
    }
    return [{"op": "add", "path": f"/spec/{name}", "value": items} for name, items in lists.items()]
