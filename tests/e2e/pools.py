"""Making and watching pools."""

from inferpool_operator.pod.merge import merge
from tests.e2e import kube
from tests.e2e.kube import NAMESPACE, SCRIPTS_MOUNT, SCRIPTS_VOLUME, condition, kubectl, until

_CONTAINER = {
    "name": "worker",
    "command": ["python", "/scripts/stand_in.py"],
    "volumeMounts": [SCRIPTS_MOUNT],
}
STAND_IN = {
    "model": "/no-model",
    "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
    "podTemplate": {"spec": {"containers": [_CONTAINER], "volumes": [SCRIPTS_VOLUME]}},
}


def pool_object(name, **spec):
    return kube.resource("InferencePool", name, "inferpool.dev/v1alpha1", spec=spec)


class Pool:
    def __init__(self, name, namespace=NAMESPACE):
        self.name, self.namespace = name, namespace

    def apply(self, **spec):
        kube.apply(pool_object(self.name, **spec), namespace=self.namespace)
        return self

    def apply_stand_in(self, **spec):
        return self.apply(**merge(STAND_IN, spec))

    def get(self):
        return kube.get("ipool", self.name, self.namespace)

    @property
    def status(self):
        return self.get().get("status", {})

    def patch(self, **spec):
        kube.patch("ipool", self.name, {"spec": spec}, self.namespace)

    def delete(self):
        kubectl("delete", "ipool", self.name, namespace=self.namespace)

    def children(self, kind):
        return kube.items(kind, f"-linferpool.dev/pool={self.name}", namespace=self.namespace)

    def pods(self):
        return self.children("pods")

    def pod_names(self):
        """Of those that are not stopping."""
        return kube.names(p for p in self.pods() if "deletionTimestamp" not in p["metadata"])

    def events(self):
        about = f"--field-selector=involvedObject.uid={self.get()['metadata']['uid']}"
        return kube.items("events", about, namespace=self.namespace)

    def reaches(self, state, ready=None):
        """Waits for the columns of `kubectl get` to say so of the present spec."""

        def check():
            pool = self.get()
            status = pool.get("status", {})
            if status.get("observedGeneration") != pool["metadata"]["generation"]:
                return None
            summary = status["summary"]
            return summary["state"] == state and ready in (None, summary["ready"]) and pool

        return until(check)

    def condition(self, kind):
        return condition(self.get(), kind)


def delete_all_pools():
    """Faster than the garbage collector, and with no time to drain."""

    def all_are_going():
        children = ["deployments,replicasets,services,configmaps,pdb,pods", "-linferpool.dev/pool"]
        kubectl("delete", *children, "--now", "--wait=false", "--ignore-not-found")
        return all("deletionTimestamp" in child["metadata"] for child in kube.items(*children))

    kubectl("delete", "ipool", "--all")
    until(all_are_going)
