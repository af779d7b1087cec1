"""From a pool's spec to its pods."""

import json
import re

import pytest
import typer.main
from hypothesis import given
from hypothesis import strategies as st

from inferpool.cli import app
from inferpool.pool import PoolSpec
from inferpool_operator.children.metadata import child_name
from inferpool_operator.objects import digest
from inferpool_operator.pod import template
from tests.operator.builders import by_name, pod_of, pool_of, settings_of
from tests.operator.specs import ADAPTER, CUSTOM, EVERYTHING, GOOD_SPECS, MODEL, SGLANG, VLLM


def parsed(arguments):
    """As our command line reads a container's arguments."""
    command = typer.main.get_command(app).commands[arguments[0]]
    return command.make_context(arguments[0], arguments[1:]).params


def after(arguments, flag):
    return arguments[arguments.index(flag) + 1]


def test_the_worker_understands_every_field():
    pod = pod_of(EVERYTHING)
    (worker,) = pod["containers"]
    flags = parsed(worker["args"])
    expected = {
        "model": "hf://owner/repo/folder@v1",
        "name": ["assistant", "owner/repo:8b"],
        "capability": ["chat", "long_context"],
        "device": "cuda",
        "adapter": ["legal=/models/loras/legal"],
        "speech_to_text": "hf://owner/ears",
        "text_to_speech": "hf://owner/voice",
        "allowed_media_host": ["media.example.com"],
        "max_concurrency": 5,
        "drain_seconds": 30,
        "threads": 1,
        "host": "0.0.0.0",
    }
    assert {name: flags[name] for name in expected} == expected
    assert json.loads(flags["defaults"]) == EVERYTHING["defaults"]
    assert worker["image"] == "worker:2"
    assert worker["resources"]["limits"] == {"memory": "512Mi", "cpu": 1, "nvidia.com/gpu": 2}
    secret = by_name(worker["env"])["HF_TOKEN"]["valueFrom"]["secretKeyRef"]
    assert secret == EVERYTHING["tokenSecret"]
    assert pod["terminationGracePeriodSeconds"] > 30
    assert pod["automountServiceAccountToken"] is False


def test_only_fields_that_reach_the_pod_restart_it():
    spec = EVERYTHING | {"replicas": 3, "engine": "onnx", "healthPath": "/up"}
    spec["podTemplate"] = {"spec": {"priorityClassName": "high"}}
    assert spec.keys() == {field.alias for field in PoolSpec.model_fields.values()}

    def built_without(field):
        rest = {name: value for name, value in spec.items() if name != field}
        return template.build(pool_of(rest), settings_of(), None, "")

    optional = spec.keys() - {"model", "adapters", "engine"}
    assert {field for field in optional if built_without(field) == built_without(None)} == {
        *("replicas", "autoscaling", "allowDowntime", "holdSeconds", "weight"),
        *("extraRoutes", "healthPath"),  # for the router in front of an outside engine
    }


def test_this_release_builds_the_same_pods_as_the_last():
    """If this fails, upgrading the operator restarts every worker. Change it only knowingly."""
    images = dict.fromkeys(("workerCpu", "workerGpu", "vllm", "sglang"), "image:1")
    assert (
        digest([pod_of(spec, images=images) for spec in GOOD_SPECS.values()]) == "01072ae1d46f4fd9"
    )


def test_chart_defaults_apply_by_kind_of_pool_and_yield_to_the_pool():
    gpu = {
        "nodeSelector": {"gpu": "yes"},
        "tolerations": [{"key": "a"}],
        "requests": {"memory": "4Gi"},
    }
    values = {"workers": {"gpu": gpu}, "imagePullSecrets": [{"name": "pull"}]}
    assert "nodeSelector" not in pod_of(**values)
    own = {"gpus": 1, "podTemplate": {"spec": {"tolerations": [{"key": "b"}]}}}
    pod = pod_of(MODEL | own, **values)
    assert pod["nodeSelector"] == {"gpu": "yes"}
    assert pod["tolerations"] == [{"key": "a"}, {"key": "b"}]
    assert pod["imagePullSecrets"] == [{"name": "pull"}]
    assert pod["containers"][0]["resources"]["requests"] == {"memory": "4Gi"}
    limited = pod_of(MODEL | {"gpus": 1, "resources": {"limits": {"memory": "1Gi"}}}, **values)
    assert "requests" not in limited["containers"][0]["resources"]


def test_a_pod_template_merges_by_name_and_cannot_move_the_pod_to_another_pool():
    worker = {
        "name": "worker",
        "env": [{"name": "HOME", "valueFrom": {"fieldRef": {}}}],
        "livenessProbe": None,
        "readinessProbe": {"tcpSocket": {"port": 1}},
    }
    override = {
        "metadata": {"labels": {"inferpool.dev/pool": "other", "team": "a"}},
        "spec": {"containers": [{"name": "helper"}, worker]},
    }
    built = template.build(pool_of(MODEL | {"podTemplate": override}), settings_of(), None, "")
    merged, helper = built["spec"]["containers"]
    assert helper == {"name": "helper"}
    assert by_name(merged["env"])["HOME"] == worker["env"][0]
    assert "HF_HOME" in by_name(merged["env"])
    assert "livenessProbe" not in merged
    assert "httpGet" not in merged["readinessProbe"]
    assert built["metadata"]["labels"].items() >= {("inferpool.dev/pool", "chat"), ("team", "a")}


FIELDS = [
    "metadata",
    "spec",
    "labels",
    "annotations",
    "containers",
    "initContainers",
    "name",
    "env",
]
ANY_SHAPE = st.recursive(
    st.sampled_from([None, 1, "worker"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=6,
)


@given(
    st.dictionaries(st.sampled_from(["metadata", "spec"]), ANY_SHAPE),
    st.sampled_from([MODEL, VLLM]),
)
def test_a_pod_template_of_any_shape_is_built_or_refused_by_name(override, spec):
    try:
        built = template.build(pool_of(spec | {"podTemplate": override}), settings_of(), None, "")
    except template.BadTemplate:
        return
    assert built["metadata"]["labels"]["inferpool.dev/pool"] == "chat"


def test_kubernetes_expands_nothing_in_a_models_name():
    assert (
        "--model=/models/$$(HF_TOKEN)"
        in pod_of({"model": "/models/$(HF_TOKEN)"})["containers"][0]["args"]
    )


def test_a_claim_that_is_also_the_cache_is_one_volume():
    pod = pod_of({"model": "pvc://models/a"}, modelCache={"claimName": "models"})
    assert sum("persistentVolumeClaim" in volume for volume in pod["volumes"]) == 1
    mount = {"name": "cache", "mountPath": "/models/models", "readOnly": True}
    assert mount in pod["containers"][0]["volumeMounts"]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_args_cannot_take_an_outside_engine_off_loopback(engine):
    pod = pod_of(VLLM | {"engine": engine, "args": ["--host", "0.0.0.0"]})
    assert pod["initContainers"][0]["args"][-1] == "--host=127.0.0.1"


def test_vllm():
    spec = VLLM | {"gpus": 4, "maxConcurrency": 9, "adapters": [ADAPTER], "extraRoutes": ["/score"]}
    pod = pod_of(spec, commit="abc")
    (engine,), (router,) = pod["initContainers"], pod["containers"]
    assert [*engine["command"], engine["args"][0]] == ["vllm", "serve", "owner/repo"]
    flags = {"--tensor-parallel-size=4", "--host=127.0.0.1", "--revision=abc", "--max-num-seqs=9"}
    assert flags <= set(engine["args"])
    assert after(engine["args"], "--served-model-name") == "chat"
    assert json.loads(after(engine["args"], "--lora-modules"))["path"] == "/models/loras/legal"
    assert engine["restartPolicy"] == "Always"
    assert engine["resources"]["limits"] == {"nvidia.com/gpu": 4}
    assert by_name(engine["volumeMounts"])["shared-memory"]["mountPath"] == "/dev/shm"

    front = json.loads(parsed(router["args"])["front"])
    assert [model["id"] for model in front["models"]] == ["chat", "legal"]
    assert (front["revision"], front["extra_routes"]) == ("abc", ["/score"])


def test_sglang():
    spec = SGLANG | {"gpus": 2, "capabilities": ["embedding"], "model": "hf://owner/repo@v2"}
    arguments = pod_of(spec)["initContainers"][0]["args"]
    flags = {
        "--model-path=owner/repo",
        "--revision=v2",
        "--tensor-parallel-size=2",
        "--is-embedding",
    }
    assert flags <= set(arguments)
    assert after(arguments, "--allowed-media-domains") == "none.invalid"


@pytest.mark.parametrize(("spec", "door"), [(MODEL, "worker"), (CUSTOM, "router")])
def test_the_container_that_callers_reach_checks_keys_and_no_other_sees_them(spec, door):
    pod = pod_of(spec, auth={"secret": "hashes", "routers": "app=router"})
    assert by_name(pod["volumes"])["api-keys"]["secret"] == {"secretName": "hashes"}
    containers = by_name([*pod["containers"], *pod.get("initContainers", ())])
    checking = containers.pop(door)
    folder = by_name(checking["volumeMounts"])["api-keys"]["mountPath"]
    assert checking["args"][:2] == [door, f"--keys={folder}/keys.json"]
    assert "api-keys" not in str(containers)


def test_a_custom_engine_is_told_where_to_listen():
    (engine,) = pod_of(CUSTOM | {"args": ["--port", "$(PORT)"]})["initContainers"]
    variables = {entry["name"]: entry["value"] for entry in engine["env"]}
    assert variables.items() >= {("HOST", "127.0.0.1"), ("PORT", "8001"), ("MODEL", "owner/repo")}
    assert engine["args"] == ["--port", "$(PORT)"]


@given(st.from_regex(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", fullmatch=True))
def test_any_pool_name_gives_a_valid_service_name(name):
    assert re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", child_name(name))


@pytest.mark.parametrize(
    "pair", [("a.b", "a-b"), ("1a", "pool-1a"), ("1" * 62 + "a", "1" * 62 + "b")]
)
def test_similar_pool_names_give_different_children(pair):
    assert child_name(pair[0]) != child_name(pair[1])
