"""The chart, installed once for all the tests."""

import base64
import json
from contextlib import contextmanager, suppress

from inferpool_operator.pod.merge import merge
from tests.e2e.hub import HUB_URL
from tests.e2e.kube import (
    CONTROL_IMAGE,
    NAMESPACE,
    PATIENCE_SECONDS,
    WORKER_IMAGE,
    Failed,
    get,
    items,
    kubectl,
    run,
    until,
)
from tests.support import INFERPOOL, ROOT

CHART = str(ROOT / "charts/inferpool")
CRD = "inferencepools.inferpool.dev"
ROUTER_URL = f"http://inferpool-router.{NAMESPACE}:8080"
OPERATOR_URL = f"http://inferpool-operator.{NAMESPACE}:8081"
# GPU pools run the stand-in worker, for which any image with Python and aiohttp will do.
VALUES = {
    "images": {"control": CONTROL_IMAGE, "workerCpu": WORKER_IMAGE, "workerGpu": CONTROL_IMAGE},
    "workerEnv": [{"name": "HF_ENDPOINT", "value": HUB_URL}],
}


def first_key():
    """Empty where keys are off."""
    secret = get("secret", "inferpool-first-key")
    return base64.b64decode(secret["data"]["key"]).decode() if secret else ""


def keys(*arguments, namespace=NAMESPACE):
    return run(*INFERPOOL, "keys", *arguments, "--namespace", namespace).strip()


class Release:
    name = "inferpool"

    @property
    def key(self):
        return first_key()

    def install(self, values=None):
        """Installs or upgrades. Returns the chart's notes."""
        command = ["helm", "upgrade", "--install", self.name, CHART, "--namespace", NAMESPACE]
        notes = run(
            *command, "--take-ownership", "-f-", stdin=json.dumps(merge(VALUES, values or {}))
        )
        self.wait()
        return notes

    def wait(self):
        for component in ("operator", "router"):
            kubectl(
                "rollout",
                "status",
                f"deployment/inferpool-{component}",
                f"--timeout={PATIENCE_SECONDS}s",
            )
        until(self._services_answer)

    def _services_answer(self):
        """A pod is ready a moment before its Service leads to it."""
        fetch = "import sys, urllib.request as r; [r.urlopen(u, timeout=2) for u in sys.argv[1:]]"
        urls = [f"{ROUTER_URL}/ready", f"{OPERATOR_URL}/ready"]
        with suppress(Failed):
            kubectl("exec", "deployment/inferpool-operator", "--", "python", "-c", fetch, *urls)
            return True
        return False

    def wait_for_old_routers(self):
        until(lambda: len(self.pods("router")) == 2)

    def uninstall(self):
        run("helm", "uninstall", self.name, "--namespace", NAMESPACE, "--ignore-not-found")

    @contextmanager
    def upgraded(self, values):
        try:
            yield self.install(values)
        finally:
            self.install()

    def pods(self, component):
        return items("pods", f"-lapp.kubernetes.io/component={component}")

    @contextmanager
    def operator_down(self):
        try:
            kubectl("scale", "deployment/inferpool-operator", "--replicas=0")
            until(lambda: not self.pods("operator"))
            yield
        finally:
            kubectl("scale", "deployment/inferpool-operator", "--replicas=1")
            self.wait()
