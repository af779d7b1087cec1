"""A worker as the operator sees it: what matters of its pod, and what it says of itself."""

from dataclasses import dataclass

from inferpool.capabilities import Offer
from inferpool_operator import marks
from inferpool_operator.objects import Json, annotations_of, condition_of, labels_of
from inferpool_operator.planning import problems
from inferpool_operator.planning.problems import Problem


@dataclass(frozen=True)
class Worker:
    name: str
    # Changes when a container restarts, since the new process may offer something else.
    incarnation: str = ""
    address: str | None = None
    # Of the pool's spec from which the pod was made.
    spec_digest: str = ""
    # Made from the template that the Deployment has now.
    current: bool = True
    # Has a node, and so holds its GPUs.
    placed: bool = True
    # Has been ready since it last started, and so may have work.
    started: bool = False
    ready: bool = False
    stopping: bool = False
    problem: Problem | None = None
    labelled: frozenset[str] = frozenset()
    offer: Offer | None = None

    @property
    def capabilities(self) -> frozenset[str]:
        models = self.offer.models if self.offer else ()
        return frozenset(word for model in models for word in model.capabilities)


def workers_of(pods: list[Json], deployment: Json | None, gpu_resource: str) -> list[Worker]:
    """Oldest first. Pods that have ended, and strangers' pods with our label, are left out."""
    template = annotations_of(deployment["spec"]["template"]) if deployment else {}
    return [
        _worker(pod, template, gpu_resource)
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])
        if marks.SPEC_DIGEST in annotations_of(pod)
        and pod["status"].get("phase") not in ("Failed", "Succeeded")
    ]


def _worker(pod: Json, template: dict[str, str], gpu_resource: str) -> Worker:
    metadata, annotations = pod["metadata"], annotations_of(pod)
    stopping = "deletionTimestamp" in metadata
    restarts = sum(status["restartCount"] for status in problems.container_statuses(pod))
    containers = pod["status"].get("containerStatuses", ())
    prefix = marks.CAPABILITY_PREFIX
    return Worker(
        name=metadata["name"],
        incarnation=f"{metadata['uid']}/{restarts}",
        address=pod["status"].get("podIP"),
        spec_digest=annotations[marks.SPEC_DIGEST],
        current=template.items() <= annotations.items(),
        placed=bool(pod["spec"].get("nodeName")),
        started=bool(containers) and all(status.get("started") for status in containers),
        ready=condition_of(pod, "Ready").get("status") == "True" and not stopping,
        stopping=stopping,
        problem=None if stopping else problems.of_pod(pod, gpu_resource),
        labelled=frozenset(
            label.removeprefix(prefix) for label in labels_of(pod) if label.startswith(prefix)
        ),
    )
