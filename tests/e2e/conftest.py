"""These tests run on the cluster in KUBECONFIG, which should be a throwaway one.

E2E_CONTROL_IMAGE, E2E_WORKER_IMAGE   the images to test
E2E_LLAMA_IMAGE                       built from llama_cpp/; without it, that test is skipped
E2E_LLAMA_CONTEXT                     the folder that llama_cpp/prepare.py makes; likewise
E2E_HUB_CACHE                         a Hugging Face cache on the node, if pods cannot download
E2E_RESTART_API_SERVER                a command that does so; without it, those tests are skipped
E2E_PATIENCE_SECONDS                  how long to wait for anything (default: 120)
E2E_KEEP=1                            leave everything installed, for a quick next run
"""

import os

import pytest

from tests.e2e import hub as model_hub
from tests.e2e import kube
from tests.e2e.client import Client
from tests.e2e.kube import APPS, NAMESPACE, kubectl
from tests.e2e.pools import delete_all_pools
from tests.e2e.release import CRD, Release

KEEP = os.environ.get("E2E_KEEP") == "1"


@pytest.fixture(scope="session")
def release():
    definition = kube.get("crd", CRD) or {"metadata": {}}
    owner = definition["metadata"].get("annotations", {}).get("meta.helm.sh/release-namespace")
    if owner not in (None, NAMESPACE):
        pytest.exit(f"inferpool is installed in {owner}; these tests need a cluster of their own")
    for namespace in (NAMESPACE, APPS):
        kube.until(lambda: not _is_terminating(namespace))  # noqa: B023
        kube.create_namespace(namespace)
    release = Release()
    release.install()
    yield release
    if not KEEP:
        release.uninstall()
        kubectl("delete", "namespace", NAMESPACE, APPS, "--wait=false")


def _is_terminating(namespace):
    found = kube.get("namespace", namespace)
    return found and found["status"]["phase"] == "Terminating"


@pytest.fixture
def cluster(release):
    """The release. The test's pools are deleted afterwards."""
    yield release
    delete_all_pools()


@pytest.fixture(scope="session")
def client(release):
    """A pod in another namespace, which calls the router's Service."""
    pod = kube.resource("Pod", "client", spec=kube.application(serviceAccountName="client"))
    kube.apply(kube.resource("ServiceAccount", "client"), pod, namespace=APPS)
    kube.wait_for_pod("client", APPS)
    return Client("client")


@pytest.fixture(scope="session")
def hub(release):
    model_hub.start()
    yield model_hub
    if not KEEP:
        model_hub.stop()


@pytest.fixture(scope="session")
def all_gpus():
    """A pool that asks for this many leaves no GPU free. They may be made up: none is used."""
    counts = [node["status"]["allocatable"].get("nvidia.com/gpu") for node in kube.items("nodes")]
    counts = [int(count) for count in counts if count]
    if len(counts) != 1 or counts[0] % 2:
        pytest.skip("needs exactly one node with GPUs, and an even number of them")
    return counts[0]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "release" in item.fixturenames:
        for command in (
            ["get", "ipool,pods", "--all-namespaces"],
            ["get", "ipool", "-ojsonpath={range .items[*]}{.metadata.name} {.status}{'\\n'}{end}"],
            ["logs", "-lapp.kubernetes.io/name=inferpool", "--prefix", "--tail=15", "--since=3m"],
        ):
            try:
                output = kubectl(*command)
            except kube.Failed as error:
                output = str(error)
            report.sections.append((f"kubectl {command[0]} {command[1]}", output))
    return report
