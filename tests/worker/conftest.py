from contextlib import ExitStack
from functools import cache

import pytest

from tests.support import CHAT_MODEL, serving
from tests.worker.client import Client
from tests.worker.scripted.server import scripted_worker


@pytest.fixture(scope="session")
def smol_worker():
    """SmolLM2 in fp32, served as `chat`."""
    flags = ["--name", "chat", "--precision", "fp32", "--max-context", 2048, "--threads", 1]
    with serving("worker", "--model", CHAT_MODEL, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def smol(smol_worker):
    """A client of that worker, through a router."""
    with serving("router", "--worker", smol_worker.url, wait_for="/v1/models/chat") as router:
        yield Client(router.url)


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """`scripted(family, *flags)` is a worker whose model says what the test tells it to."""
    with ExitStack() as stack:

        @cache
        def start(family, *flags):
            folder = tmp_path_factory.mktemp(family)
            return stack.enter_context(scripted_worker(family, folder, flags))

        yield lambda family, *flags: start(family, *flags).reset()


@pytest.fixture
def qwen(scripted):
    return scripted("qwen")
