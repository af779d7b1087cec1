"""The whole product as a user runs it: one `inferpool up` with every example that runs locally."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from tests.product.collector import Collector
from tests.product.examples import EXAMPLES, local_files
from tests.router.conftest import pytest_asyncio_loop_factories, rig  # noqa: F401
from tests.support import INFERPOOL, serving


@pytest.fixture(scope="session")
def key_file(tmp_path_factory):
    return tmp_path_factory.mktemp("keys") / "keys.json"


@pytest.fixture(scope="session")
def keys(key_file):
    """By tenant: those that the example's own commands make, and `admin`, who has no limit."""
    listed = re.findall(r"#   inferpool (keys .*)", (EXAMPLES / "tenants.yaml").read_text())
    commands = [shlex.split(command) for command in (*listed, "keys create admin")]
    return {
        words[2]: subprocess.check_output(
            [*INFERPOOL, *words, "--file", key_file], text=True
        ).strip()
        for words in commands
    }


@pytest.fixture(scope="session")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="session")
def product(tmp_path_factory, keys, key_file, collector):
    files = local_files(tmp_path_factory.mktemp("examples"))
    flags = ["--keys", key_file, "--otlp-endpoint", collector.url]
    # So many workers must not each size their cache by the memory that is free.
    small = {"INFERPOOL_KV_CACHE_MIB": "256"}
    with serving("up", *files, *flags, env=os.environ | small) as server:
        yield server


@pytest.fixture(scope="session")
def client_of(product, keys):
    with ExitStack() as stack:

        def client(tenant):
            headers = {"Authorization": f"Bearer {keys[tenant]}"}
            return stack.enter_context(
                httpx.Client(base_url=product.url, headers=headers, timeout=120)
            )

        yield client


@pytest.fixture(scope="session")
def http(client_of):
    return client_of("admin")
