"""`inferpool validate`, `--version`, help, and `up` with a model in place of a file."""

import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer
import yaml
from typer.testing import CliRunner

from inferpool.cli import app
from inferpool.errors import StartupError
from inferpool.local.pool_files import read_pools
from tests.support import EMBEDDING_MODEL, ROOT, answers, serving

COMMANDS = typer.main.get_command(app).commands


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def pool(name="p", namespace=None, **spec):
    metadata = {"name": name, "namespace": namespace}
    head = {"apiVersion": "inferpool.dev/v1alpha1", "kind": "InferencePool", "metadata": metadata}
    return head | {"spec": {"model": "hf://owner/repo", **spec}}


def test_version():
    assert run("--version").output == f"inferpool {version('inferpool')}\n"


def test_starting_a_command_imports_no_large_library():
    code = "import sys, inferpool.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "pydantic", "rich", "yaml", "numpy", "kopf"} & set(loaded)


@pytest.mark.parametrize("name", ["up", "status", "explain", "validate", "worker", "router"])
def test_the_examples_in_the_help_parse(name):
    examples = re.findall(rf"^ +inferpool {name} ([^|\n]*)", COMMANDS[name].help, re.MULTILINE)
    assert examples
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example))


@pytest.mark.parametrize("name", ["up", "status", "explain", "worker"])
def test_the_manual_has_every_flag(name):
    flags = {param.opts[0] for param in COMMANDS[name].params if param.opts[0].startswith("--")}
    assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/cli.md").read_text()))


def test_every_example_is_valid():
    result = run("validate", *(ROOT / "examples").glob("*.yaml"))
    assert result.exit_code == 0, result.output
    assert "pool qwen is valid, and needs a cluster\n" in result.stdout
    assert "pool smol is valid\n" in result.stdout


@pytest.mark.parametrize(
    ("pools", "cause"),
    [
        ([pool(replica=2)], "spec.replica: unknown field"),
        ([pool(engine="vllm")], "capabilities is required"),
        ([pool(args=["--treads=2"])], "spec.args: No such option: --treads"),
        ([pool(args=["--precision=int3"])], "spec.args: Invalid value for '--precision'"),
        ([pool(), pool()], "another pool in the file"),
    ],
)
def test_a_bad_file_is_named_with_its_cause_and_the_others_are_still_checked(
    tmp_path, pools, cause
):
    bad, good = tmp_path / "bad.yaml", tmp_path / "good.yaml"
    bad.write_text(yaml.dump_all(pools))
    good.write_text(yaml.dump_all([pool("p", "a"), pool("p", "b", args=["--threads=$(CPUS)"])]))
    result = run("validate", bad, good)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"error: {bad}: ")
    assert cause in result.stderr
    assert result.stdout == f"{good}: pool p is valid\n" * 2


def test_no_pool_at_all_is_an_error():
    assert "no InferencePool" in str(run("validate", ROOT / "examples/sidecar-app.yaml").exception)


def test_up_serves_a_model_with_no_file():
    with serving("up", EMBEDDING_MODEL) as server:
        assert answers(f"{server.url}/v1/models/{EMBEDDING_MODEL.removeprefix('hf://')}")


@pytest.mark.parametrize(
    ("given", "name", "served"),
    [
        ("hf://Owner/My_Model.v2@main", "owner-my-model-v2", "Owner/My_Model.v2"),
        ("hf://a/voices/en/medium/", "a-voices-en-medium", "a/voices/en/medium"),
        (f"hf://a/{'x' * 90}", "x" * 63, f"a/{'x' * 90}"),
        ("my model", "my-model", "my-model"),
    ],
)
def test_a_model_gives_its_pool_a_name(tmp_path, monkeypatch, given, name, served):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my model").mkdir()
    (tmp_path / "my model/config.json").touch()
    (local,) = read_pools([given])
    assert (local.pool.metadata.name, local.pool.served_names) == (name, [served])
    assert local.locate(given) in (given, str(tmp_path / given))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("hf://owner", "is not a model source"),
        ("https://example.com/owner/model", "is not a model source"),
        ("pvc://claim/model", "needs a cluster"),
        (ROOT / "examples", "a folder with no model"),
    ],
)
def test_what_is_no_model_is_refused(given, cause):
    with pytest.raises(StartupError, match=cause):
        read_pools([given])
