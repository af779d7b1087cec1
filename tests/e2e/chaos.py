"""What test_chaos.py does to a cluster. Each fault returns once the cluster has recovered."""

import os
import shlex

from tests.e2e import kube
from tests.e2e.kube import kubectl, until

NAMESPACE = "inferpool-e2e-chaos"
RESTART_API_SERVER = os.environ.get("E2E_RESTART_API_SERVER")


def _container(pod):
    return pod["status"]["containerStatuses"][0]


class Faults:
    def __init__(self, release, chat, embed, rng):
        self._release, self._chat, self._rng = release, chat, rng
        self._replicas = {chat: 2, embed: 1}
        spec = kube.application(hostPID=True, securityContext={"runAsUser": 0})
        spec["containers"][0]["securityContext"] = {"privileged": True}
        kube.create_namespace(NAMESPACE, "privileged")
        kube.apply(kube.resource("Pod", "signals", spec=spec), namespace=NAMESPACE)
        kube.wait_for_pod("signals", NAMESPACE)

    def in_turn(self):
        return {
            "kill -9 a worker": self.kill_a_worker,
            "freeze a worker": self.freeze_a_worker,
            "delete every worker's pod": self.delete_pods,
            "kill -9 every worker at once": self.kill_every_worker,
            "roll the pools": self.roll_pools,
            "scale to zero and back": self.scale_to_zero,
            **({"restart the API server": self.restart_api_server} if RESTART_API_SERVER else {}),
            "kill -9 the operator": self.kill_operator,
            "roll the routers": self.roll_routers,
            "helm upgrade": self.upgrade,
        }

    def kill_a_worker(self):
        self._kill(self._rng.choice(self._chat.pods()))

    def freeze_a_worker(self):
        """Until Kubernetes too has noticed, which takes longer than the routers do."""
        pod = self._rng.choice(self._chat.pods())
        self.signal("SIGSTOP", pod)
        until(lambda: self._chat.status["readyReplicas"] == 1)
        self.signal("SIGCONT", pod)
        self.wait_for_pools()

    def delete_pods(self):
        self._replace_workers(lambda _: kubectl("delete", "pods", "-linferpool.dev/pool"))

    def kill_every_worker(self):
        self._kill(*self._workers())

    def roll_pools(self):
        self._replace_workers(lambda pools: kubectl("rollout", "restart", "deployment", *pools))

    def scale_to_zero(self):
        kubectl("scale", "ipool", "--all", "--replicas=0")
        until(lambda: not self._workers())
        for pool, replicas in self._replicas.items():
            pool.patch(replicas=replicas)
        self.wait_for_pools()

    def restart_api_server(self):
        kube.run(*shlex.split(RESTART_API_SERVER))

    def kill_operator(self):
        self._kill(*self._release.pods("operator"))

    def roll_routers(self):
        kubectl("rollout", "restart", "deployment/inferpool-router")
        self._release.wait()
        self._release.wait_for_old_routers()

    def upgrade(self):
        """One that replaces the operator, the routers and the workers, all at once."""
        mark = str(self._rng.random())
        values = {"workerEnv": [{"name": "MARK", "value": mark}]}
        values["router"] = {"podAnnotations": {"mark": mark}}
        self._replace_workers(lambda _: self._release.install(values))
        self._release.wait_for_old_routers()

    def signal(self, name, *pods):
        containers = [_container(pod)["containerID"].partition("://")[2] for pod in pods]
        script = ["python", "/scripts/send_signal.py", name, *containers]
        kubectl("exec", "signals", "--", *script, namespace=NAMESPACE)

    def wait_for_pools(self):
        for pool, replicas in self._replicas.items():
            pool.reaches("Serving", f"{replicas}/{replicas}")

    def _workers(self):
        return kube.items("pods", "-linferpool.dev/pool")

    def _replace_workers(self, cause):
        old = kube.names(self._workers())
        cause([pool.name for pool in self._replicas])
        until(lambda: not kube.names(self._workers()) & old)
        self.wait_for_pools()

    def _kill(self, *pods):
        def is_back(pod):
            now = _container(kube.get("pod", pod["metadata"]["name"]))
            return now["restartCount"] > _container(pod)["restartCount"] and now["ready"]

        self.signal("SIGKILL", *pods)
        until(lambda: all(map(is_back, pods)))
        self.wait_for_pools()
