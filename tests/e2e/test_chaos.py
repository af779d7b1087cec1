"""One fault after another under mixed load, on real workers. Every answer's content is checked.

E2E_CHAOS_REQUESTS   repeats the faults until at least this many were made (default: one round)
E2E_CHAOS_SEED       decides the requests and the victims (default: 0)

`pytest -s` shows a line for each fault.
"""

import base64
import json
import os
import random
import time
from collections import Counter

import pytest

from tests.e2e import chaos, kube
from tests.e2e.kube import APPS, kubectl, until
from tests.e2e.pools import Pool, delete_all_pools
from tests.e2e.release import ROUTER_URL
from tests.e2e.tiny_models import write_chat_model, write_embedding_model

REQUESTS = int(os.environ.get("E2E_CHAOS_REQUESTS", "1"))
SEED = int(os.environ.get("E2E_CHAOS_SEED", "0"))
VERDICTS = ("whole", "failed", "damaged")
COLUMNS = (*VERDICTS, "resumed", "retried")
REQUESTS_AFTER_A_FAULT = 100


def tiny_pool(name, write_model, folder, **spec):
    write_model(folder)
    files = {file.name: base64.b64encode(file.read_bytes()).decode() for file in folder.iterdir()}
    model = kube.resource("ConfigMap", f"{name}-model", binaryData=files)
    kubectl("apply", "--server-side", "-f-", stdin=json.dumps(model))
    container = {"name": "worker", "volumeMounts": [{"name": "model", "mountPath": "/model"}]}
    volume = {"name": "model", "configMap": {"name": f"{name}-model"}}
    return Pool(name).apply(
        model="/model",
        args=["--precision=fp32", "--threads=1"],
        resources={"requests": {"cpu": "10m", "memory": "256Mi"}},
        podTemplate={"spec": {"containers": [container], "volumes": [volume]}},
        **spec,
    )


@pytest.fixture
def faults(release, tmp_path_factory):
    chat = tiny_pool("chat", write_chat_model, tmp_path_factory.mktemp("chat"), replicas=2)
    embed = tiny_pool("embed", write_embedding_model, tmp_path_factory.mktemp("embed"))
    faults = chaos.Faults(release, chat, embed, random.Random(SEED))
    faults.wait_for_pools()
    yield faults
    kubectl("delete", "pod/load", "--now", "--ignore-not-found", namespace=APPS)
    kubectl("delete", "namespace", chaos.NAMESPACE, "--wait=false")
    delete_all_pools()
    release.install()


class Load:
    """scripts/mixed_load.py, in a pod of its own so that it outlasts the API server."""

    def __init__(self, key):
        command = ["python", "/scripts/mixed_load.py", ROUTER_URL, f"--seed={SEED}"]
        spec = kube.application(command, restartPolicy="Never")
        spec["containers"][0]["env"] = [{"name": "API_KEY", "value": key}]
        # More than the workers get. Otherwise they would be idle when a fault comes.
        spec["containers"][0]["resources"] = {"requests": {"cpu": "500m"}}
        kube.apply(kube.resource("Pod", "load", spec=spec), namespace=APPS)
        kube.wait_for_pod("load", APPS)

    def tally(self):
        line = until(lambda: kubectl("logs", "load", "--tail=1", namespace=APPS))
        assert line.startswith("{"), line
        return json.loads(line)

    def wait_for(self, more_requests):
        wanted = made(self.tally()) + more_requests
        until(lambda: made(self.tally()) >= wanted)


def made(tally):
    return sum(tally[verdict] for verdict in VERDICTS)


class Record:
    """What became of the requests so far."""

    def __init__(self, load):
        self._load, self._lines = load, set()

    def counts(self):
        tally = self._load.tally()
        # A dead worker's metrics go with it, and a router's with the router. So logs are read.
        log = kubectl("logs", "-lapp.kubernetes.io/component=router", "--tail=-1")
        self._lines |= {line for line in log.splitlines() if '"attempt failed"' in line}
        outcomes = Counter(json.loads(line)["outcome"] for line in self._lines)
        rescued = {"resumed": outcomes["interrupted"], "retried": outcomes["failed"]}
        return Counter({verdict: tally[verdict] for verdict in VERDICTS} | rescued)


def show(name, seconds, counts):
    print(f"{name:30}{seconds:8.0f}", *(f"{counts[column]:8}" for column in COLUMNS), flush=True)


def test_no_request_is_lost_or_damaged(faults, release):
    load = Load(release.key)
    record, start = Record(load), time.monotonic()
    load.wait_for(REQUESTS_AFTER_A_FAULT)
    counts = record.counts()
    print(f"\n{'':29}", *(f"{title:>8}" for title in ("seconds", *COLUMNS)))
    while True:
        for name, fault in faults.in_turn().items():
            began, before = time.monotonic(), counts
            fault()
            load.wait_for(REQUESTS_AFTER_A_FAULT)
            counts = record.counts()
            show(name, time.monotonic() - began, counts - before)
        if made(counts) >= REQUESTS:
            break

    faults.signal("SIGTERM", kube.get("pod", "load", APPS))
    tally = until(lambda: (last := load.tally())["ended"] and last)
    show("in all", time.monotonic() - start, record.counts())
    print(f"The slowest answer took {tally['slowest_seconds']} s.")
    assert not tally["problems"], json.dumps(tally["problems"], indent=1)
    assert counts["resumed"], "no fault hit a stream, so this run shows nothing"
