import pytest
from huggingface_hub import constants

from tests.worker.tiny import tiny_model, tiny_worker


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tiny")


@pytest.fixture(scope="package")
def reference(folder):
    return tiny_model(folder, vocab_size=257)


@pytest.fixture
def start(folder, reference, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(folder / "home"))
    return lambda *flags: tiny_worker(folder, "--precision", "fp32", *flags)


@pytest.fixture
def worker(start):
    with start() as running:
        yield running
