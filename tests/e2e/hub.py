"""The model hub that workers download from (scripts/hub.py), and a volume on its node.

`python -m tests.e2e.hub` downloads its files, and prints the folder to give as E2E_HUB_CACHE.
"""

import json
import os

from huggingface_hub import constants, snapshot_download

from tests.e2e import kube
from tests.e2e.kube import NAMESPACE, WORKER_IMAGE, kubectl, resource

# What the hub has: some files of each repository.
REPOSITORIES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["*.json", "model.safetensors"],
    "HuggingFaceTB/SmolVLM-256M-Instruct": ["*.json", "model.safetensors"],
    "Xenova/all-MiniLM-L6-v2": ["*.json", "onnx/model.onnx"],
}
SUPPORT = "inferpool-e2e-support"
HUB_URL = f"http://hub.{SUPPORT}:8000"
HUB_TOKEN = "hf_let_me_in"
CLAIM = "models"
_VOLUME = "inferpool-e2e"
VOLUME_PATH = "/var/lib/inferpool-e2e"


def _pod():
    command = ["python", "/scripts/hub.py", json.dumps(REPOSITORIES)]
    spec = kube.application(command, securityContext={"runAsUser": 0})
    container = spec["containers"][0]
    container["image"] = WORKER_IMAGE
    del container["securityContext"]  # it removes the workers' files at the end
    container["readinessProbe"] = {"tcpSocket": {"port": 8000}, "periodSeconds": 1}
    folders = {"volume": VOLUME_PATH}
    # A Hugging Face cache on the node, for a cluster that cannot reach the real hub.
    if cache := os.environ.get("E2E_HUB_CACHE"):
        folders["models"] = cache
        variables = {"HF_HUB_CACHE": "/models", "HF_HUB_OFFLINE": "1"}
        container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    for name, path in folders.items():
        spec["volumes"].append(
            {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}
        )
        container["volumeMounts"].append({"name": name, "mountPath": f"/{name}"})
    pod = resource("Pod", "hub", spec=spec)
    pod["metadata"]["labels"] = {"app": "hub"}
    return pod


def _volume_and_claim(node):
    on_node = {"key": "metadata.name", "operator": "In", "values": [node]}
    size, common = {"storage": "5Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = common | {
        "capacity": size,
        "local": {"path": VOLUME_PATH},
        "claimRef": {"namespace": NAMESPACE, "name": CLAIM},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchFields": [on_node]}]}},
    }
    claim = common | {"volumeName": _VOLUME, "resources": {"requests": size}}
    return [
        resource("PersistentVolume", _VOLUME, spec=volume),
        resource("PersistentVolumeClaim", CLAIM, spec=claim),
    ]


def start():
    kube.create_namespace(SUPPORT, "privileged")
    service = resource(
        "Service", "hub", spec={"selector": {"app": "hub"}, "ports": [{"port": 8000}]}
    )
    kube.apply(_pod(), service, namespace=SUPPORT)
    kube.wait_for_pod("hub", SUPPORT)
    kube.apply(*_volume_and_claim(kube.get("pod", "hub", SUPPORT)["spec"]["nodeName"]))


def execute(*command):
    """In the hub's pod, where /volume is the claim's content."""
    return kubectl("exec", "hub", "--", *command, namespace=SUPPORT)


def stop():
    execute("find", "/volume", "-mindepth", "1", "-delete")
    kubectl("delete", f"namespace/{SUPPORT}", f"pvc/{CLAIM}", f"pv/{_VOLUME}", "--wait=false")


if __name__ == "__main__":
    for repository, files in REPOSITORIES.items():
        snapshot_download(repository, allow_patterns=files)
    print(constants.HF_HUB_CACHE)
