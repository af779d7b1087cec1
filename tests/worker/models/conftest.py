import pytest
from huggingface_hub import constants


@pytest.fixture(autouse=True)
def own_graph_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))
