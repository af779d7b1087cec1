import shutil
from contextlib import ExitStack
from functools import cache

import pytest

from tests.support import serving
from tests.worker.client import Client


@pytest.fixture(scope="module")
def worker():
    """`worker(source, *flags)` is a client of that model, served as `chat` for this module."""
    with ExitStack() as stack:

        @cache
        def start(source, *flags):
            command = ["worker", "--model", source, "--name", "chat", *flags]
            return Client(stack.enter_context(serving(*command)).url)

        yield start


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return f"--device={request.param}"


@pytest.fixture(scope="module")
def espeak(device):
    if not shutil.which("espeak-ng"):
        (pytest.skip if device.endswith("cpu") else pytest.fail)(
            "speech needs the program espeak-ng"
        )
