"""Why a worker is not serving, read from its pod."""

import re
from typing import NamedTuple

from inferpool.errors import ExitCode
from inferpool_operator.objects import Json, condition_of


class Problem(NamedTuple):
    reason: str
    message: str


NO_GPU_FREE = "NoGpuFree"
NO_ROOM = "NoRoom"
QUOTA_EXCEEDED = "QuotaExceeded"
# Stopping another worker may cure these.
LACK_OF_ROOM = frozenset({NO_GPU_FREE, NO_ROOM, QUOTA_EXCEEDED})

_LONGEST_MESSAGE = 1000
_EXIT_REASONS: dict[int, str] = {
    ExitCode.BAD_CONFIGURATION: "BadConfiguration",
    ExitCode.MODEL_NOT_FOUND: "ModelNotFound",
    ExitCode.MODEL_GATED: "ModelGated",
    ExitCode.MODEL_UNSUPPORTED: "ModelUnsupported",
    ExitCode.CAPABILITY_MISSING: "CapabilityMissing",
    ExitCode.CUDA_UNAVAILABLE: "CudaUnavailable",
    ExitCode.OUT_OF_MEMORY: "OutOfMemory",
    ExitCode.DOWNLOAD_FAILED: "DownloadFailed",
}
# Outside engines have no exit codes to tell by. Their logs may hold prompts, and are never quoted.
_LOG_SIGNS = {
    "GatedRepoError|gated repo": Problem("ModelGated", "the model is gated; set spec.tokenSecret"),
    "RepositoryNotFoundError|RevisionNotFoundError|not a valid model identifier": Problem(
        "ModelNotFound", "the engine did not find the model"
    ),
    "OutOfMemoryError|out of memory": Problem("OutOfMemory", "the engine ran out of memory"),
}
_WAITING_REASONS = {
    **dict.fromkeys(
        ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
        "ImageNotPulled",
    ),
    "CreateContainerConfigError": "BadConfiguration",
    "CreateContainerError": "BadConfiguration",
}


def container_statuses(pod: Json) -> list[Json]:
    status = pod["status"]
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def of_pod(pod: Json, gpu_resource: str) -> Problem | None:
    scheduled = condition_of(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        return _unschedulable(scheduled.get("message", ""), gpu_resource)
    problems = (_of_container(status) for status in container_statuses(pod) if not status["ready"])
    return next(filter(None, problems), None)


def of_deployment(deployment: Json) -> Problem | None:
    """Pods that could not even be created, because of a quota or a policy."""
    failure = condition_of(deployment, "ReplicaFailure")
    if failure.get("status") != "True":
        return None
    # Each attempt has a new pod name, which would make each look like news.
    message = re.sub(r'^pods "[^"]*" is forbidden: ', "", failure.get("message", ""))
    reason = QUOTA_EXCEEDED if "exceeded quota" in message else "PodsRefused"
    return Problem(reason, message[:_LONGEST_MESSAGE])


def _unschedulable(message: str, gpu_resource: str) -> Problem:
    message = re.split(r" (?:no new claims to deallocate, )?preemption: ", message)[0]
    if f"Insufficient {gpu_resource}" in message:
        return Problem(NO_GPU_FREE, f"no node has enough free GPUs: {message}")
    if "Insufficient " in message or "Too many pods" in message:
        return Problem(NO_ROOM, message)
    return Problem("Unschedulable", message)


def _of_container(status: Json) -> Problem | None:
    waiting = status["state"].get("waiting", {})
    if reason := _WAITING_REASONS.get(waiting.get("reason")):
        return Problem(reason, waiting.get("message", "")[:_LONGEST_MESSAGE])
    # While a crashed container tries again, its last exit is still the best explanation.
    ended = status["state"].get("terminated") or status.get("lastState", {}).get("terminated")
    if not ended or (ended["exitCode"] == 0 and waiting.get("reason") != "CrashLoopBackOff"):
        return None
    return _of_exit(status["name"], ended)


def _of_exit(container: str, ended: Json) -> Problem:
    code, log = ended["exitCode"], ended.get("message", "")
    if ended.get("reason") == "OOMKilled":
        advice = "raise spec.resources.limits.memory"
        return Problem("OutOfMemory", f"the container {container} ran out of memory; {advice}")
    if ended.get("reason") == "StartError":
        return Problem("BadConfiguration", log[:_LONGEST_MESSAGE])
    last_line = log.strip().rpartition("\n")[2]
    if code in _EXIT_REASONS and last_line.startswith("error: "):
        return Problem(_EXIT_REASONS[code], last_line.removeprefix("error: ")[:_LONGEST_MESSAGE])
    for sign, problem in _LOG_SIGNS.items():
        if re.search(sign, log):
            return problem
    advice = "see kubectl logs --previous"
    return Problem("Crashed", f"the container {container} exited with code {code}; {advice}")
