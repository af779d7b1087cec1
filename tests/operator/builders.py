"""Pools, and the objects that the operator would see for them."""

from inferpool.pool import InferencePool
from inferpool_operator.planning.findings import Findings
from inferpool_operator.planning.plan import Situation
from inferpool_operator.pod import template
from inferpool_operator.settings import Settings
from tests.operator.specs import MODEL

NOTHING_FOUND = Findings(None, None, None, [])


def pool_of(spec=MODEL, name="chat"):
    metadata = {"name": name, "namespace": "team", "uid": "u", "generation": 1}
    kind = {"apiVersion": "inferpool.dev/v1alpha1", "kind": "InferencePool"}
    return InferencePool.model_validate(kind | {"metadata": metadata, "spec": spec})


def settings_of(**values):
    return Settings.model_validate(values)


def pod_of(spec=MODEL, commit=None, **values):
    return template.build(pool_of(spec), settings_of(**values), commit, "control:1")["spec"]


def situation(spec=MODEL, deployment=None, workers=(), replicas=1, **more):
    return Situation(pool_of(spec), deployment, list(workers), NOTHING_FOUND, replicas, **more)


def by_name(items):
    return {item["name"]: item for item in items}
