"""kubectl and helm, as a user would run them, and the objects that many tests need."""

import json
import os
import subprocess
import time
from pathlib import Path

CONTROL_IMAGE = os.environ.get("E2E_CONTROL_IMAGE", "inferpool-control:0.1.0")
WORKER_IMAGE = os.environ.get("E2E_WORKER_IMAGE", "inferpool-worker-cpu:0.1.0")

# The release and its pools, and applications. Both enforce the `restricted` standard.
NAMESPACE = "inferpool-e2e"
APPS = "inferpool-e2e-apps"

PATIENCE_SECONDS = int(os.environ.get("E2E_PATIENCE_SECONDS", "120"))

SCRIPTS_VOLUME = {"name": "scripts", "configMap": {"name": "scripts"}}
SCRIPTS_MOUNT = {"name": "scripts", "mountPath": "/scripts"}
SLEEP = [
    "python",
    "-c",
    "import signal, sys; signal.signal(15, lambda *_: sys.exit()); signal.pause()",
]


class Failed(Exception):
    """A command ended with an error."""


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise Failed(f"{' '.join(command)}: {done.stderr or done.stdout}")
    return done.stdout


def kubectl(*arguments, namespace=NAMESPACE, stdin=None):
    return run("kubectl", "--namespace", namespace, *arguments, stdin=stdin)


def apply(*objects, namespace=NAMESPACE, dry_run="none"):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return kubectl("apply", f"--dry-run={dry_run}", "-f-", namespace=namespace, stdin=listed)


def get(kind, name, namespace=NAMESPACE):
    """None when there is no such object."""
    text = kubectl("get", kind, name, "--ignore-not-found", "-ojson", namespace=namespace)
    return json.loads(text or "null")


def items(kind, *selectors, namespace=NAMESPACE):
    return json.loads(kubectl("get", kind, *selectors, "-ojson", namespace=namespace))["items"]


def patch(kind, name, changes, namespace=NAMESPACE):
    kubectl("patch", kind, name, "--type=merge", "-p", json.dumps(changes), namespace=namespace)


def until(check, seconds=PATIENCE_SECONDS):
    """Poll until `check` returns something true, and return that. Each poll may cost a kubectl."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.4)
    return result


def names(objects):
    return {each["metadata"]["name"] for each in objects}


def condition(obj, kind):
    conditions = obj.get("status", {}).get("conditions", ())
    return next((found for found in conditions if found["type"] == kind), {})


def resource(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def create_namespace(name, standard="restricted"):
    namespace = resource("Namespace", name)
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": standard}
    scripts = (Path(__file__).parent / "scripts").glob("*.py")
    files = resource("ConfigMap", "scripts", data={f.name: f.read_text() for f in scripts})
    apply(namespace, files, namespace=name)
    until(lambda: get("serviceaccount", "default", name))


def application(command=SLEEP, **spec):
    """The spec of a pod that has the scripts, and passes the `restricted` standard."""
    container = {
        "name": "app",
        "image": CONTROL_IMAGE,
        "command": command,
        "volumeMounts": [SCRIPTS_MOUNT],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "containers": [container],
        "volumes": [SCRIPTS_VOLUME],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        **spec,
    }


def wait_for_pod(name, namespace):
    kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=5m", namespace=namespace)
