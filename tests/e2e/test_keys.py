"""API keys as the chart sets them up. test_upgrades.py covers upgrades and other namespaces."""

from tests.e2e.kube import kubectl, until
from tests.e2e.pools import Pool
from tests.e2e.release import keys
from tests.support import EMBEDDING_MODEL

BODY = {"model": "guarded", "input": "Hello"}


def test_a_change_of_keys_reaches_every_pod_without_a_restart(cluster, client, hub):
    def statuses(key):
        return {client.call(f"{url}/v1/embeddings", BODY, key)["status"] for url in urls}

    pool = Pool("guarded").apply(model=EMBEDDING_MODEL)
    pool.reaches("Serving")
    cluster.wait_for_old_routers()
    pods = {8080: cluster.pods("router"), 8000: pool.pods()}
    urls = [f"http://{pod['status']['podIP']}:{port}" for port in pods for pod in pods[port]]
    until(lambda: statuses(cluster.key) == {200})
    assert statuses("") == {401}

    key = keys("create", "search", "--model", "guarded")
    until(lambda: statuses(key) == {200})
    assert "search  models: guarded" in keys("list")
    keys("revoke", key)
    until(lambda: statuses(key) == {401})

    kubectl("delete", "secret", "inferpool-keys")
    until(lambda: cluster.key != client.key)
    old, client.key = client.key, cluster.key
    until(lambda: statuses(client.key) == {200})
    assert statuses(old) == {401}
    after = [*cluster.pods("router"), *pool.pods()]
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in after] == [0] * 3
