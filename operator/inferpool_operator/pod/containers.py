"""What the containers that the operator builds have in common."""

from collections.abc import Iterable

from inferpool.names import WORKER_PORT
from inferpool_operator.objects import Json

# The container that runs the model, whatever the engine, and the router in front of an outside one.
WORKER = "worker"
ROUTER = "router"

# The user of our images.
USER = 65532

CONFINED: Json = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
}
LISTEN_FLAGS = ["--host=0.0.0.0", f"--port={WORKER_PORT}"]


def literal(texts: Iterable[str]) -> list[str]:
    """Keeps Kubernetes from expanding `$(NAME)` in arguments and variables."""
    return [text.replace("$", "$$") for text in texts]


def probe(action: Json, *, every: int, failures: int) -> Json:
    # A worker shares its cores with the model, and may answer late.
    return action | {"periodSeconds": every, "failureThreshold": failures, "timeoutSeconds": 5}


def serving(port: int, port_name: str, startup_seconds: int) -> Json:
    """The port and probes of a container that runs one of our servers."""
    ready, live = ({"httpGet": {"path": path, "port": port}} for path in ("/ready", "/live"))
    return {
        "ports": [{"name": port_name, "containerPort": port}],
        "startupProbe": probe(ready, every=1, failures=startup_seconds),
        "readinessProbe": probe(ready, every=2, failures=3),
        "livenessProbe": probe(live, every=10, failures=6),
    }
