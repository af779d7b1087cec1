"""The chart's dashboard and alerts use only metrics and labels that exist."""

import json
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import inferpool_operator.metrics  # noqa: F401
from tests.keys import bearer, write_keys
from tests.router.test_resumption import STREAM, WEIGHTS, begins
from tests.support import ROOT

FILES = ROOT / "charts/inferpool/files"
DASHBOARD = json.loads((FILES / "dashboard.json").read_text())
(ALERTS,) = [g["rules"] for g in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]]
# Each query, with the text in which its labels are shown.
QUERIES = [
    *((t["expr"], t["legendFormat"]) for p in DASHBOARD["panels"] for t in p.get("targets", ())),
    *((rule["expr"], str(rule["annotations"])) for rule in ALERTS),
    (DASHBOARD["templating"]["list"][1]["query"], "{{pool}}"),
]
METRIC = r"inferpool_(?:router|worker|operator)_\w+"


async def eventful_router(rig, keys):
    """The metrics of a router that has seen a queue, and a stream that could not resume."""
    worker = await rig.worker(max_concurrency=1, **WEIGHTS)
    router = await rig.static(worker, flags=["--keys", keys])
    router.session.headers.update(bearer("admin"))
    worker.hold()
    calls = [router.begin(), router.begin()]
    await router.expect_queued(1)
    worker.let_go()
    assert [(await call).status for call in calls] == [200, 200]
    worker.handler = begins()
    await router.post(STREAM)
    return (await router.get("/metrics")).body.decode()


@pytest.fixture
def worker_metrics(http):
    reply = http.post("/v1/completions", json={"model": "smol", "prompt": "a", "max_tokens": 1})
    workers = http.get("/workers").json()["workers"]
    (url,) = [w["url"] for w in workers if w["name"] == reply.headers["x-inferpool-worker"]]
    return httpx.get(f"{url}/metrics").text


async def test_every_metric_and_label_exists(rig, tmp_path, worker_metrics):
    router_metrics = await eventful_router(rig, write_keys(tmp_path / "keys.json", admin={}))
    labels = defaultdict(lambda: {"instance"})
    for page in (router_metrics, worker_metrics, generate_latest().decode()):
        for family in text_string_to_metric_families(page):
            for sample in family.samples:
                # The chart's PodMonitor gives each worker the label of its pool.
                scraped = ["inferpool_dev_pool"] * sample.name.startswith("inferpool_worker")
                labels[sample.name] |= {*sample.labels, *scraped}

    for query, text in QUERIES:
        used = set(re.findall(r'(\w+)(?:=~|!=|=)"', query))
        used |= set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        used |= set(re.findall(r"(?:{{|\$labels\.)(\w+)", text))
        metrics = re.findall(METRIC, query)
        assert metrics, query
        for metric in metrics:
            assert metric in labels, query
            assert used <= labels[metric], query


def test_the_manual_lists_every_alert():
    manual = (ROOT / "docs/observability.md").read_text()
    assert set(re.findall(r"`(Inferpool\w+)`", manual)) == {rule["alert"] for rule in ALERTS}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool on PATH")
def test_each_alert_fires_in_trouble_and_not_in_health(tmp_path):
    series = yaml.safe_load(Path(__file__).with_name("alert_series.yaml").read_text())

    def case(state, firing):
        count = 'count(count by (alertname) (ALERTS{alertstate="firing"})) or vector(0)'
        samples = [{"labels": "{}", "value": firing}]
        return {
            "interval": "1m",
            "input_series": [
                {"series": s, "values": v[state]} for s, v in series.items() if v[state]
            ],
            "promql_expr_test": [{"expr": count, "eval_time": "25m", "exp_samples": samples}],
        }

    tests = {
        "rule_files": [str(FILES / "alerts.yaml")],
        "tests": [case(0, 0), case(1, len(ALERTS))],
    }
    (tmp_path / "tests.yaml").write_text(yaml.dump(tests))
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yaml"], check=True)
