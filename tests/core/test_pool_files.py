import codecs

import pytest

from inferpool.errors import StartupError
from inferpool.local.pool_files import read_pools

POOL = """\
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata: {name: chat}
spec:
  model: hf://owner/model
  replicas: 2
"""
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: token}\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        file = tmp_path / "pools.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_pools([file])

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        POOL.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + POOL.encode(),
        POOL.encode("utf-16"),
        f"---\n# nothing\n---\n{POOL}---\n",
        f"{SECRET}---\n{POOL}",
        "apiVersion: v1\nkind: List\nitems:\n- " + POOL.replace("\n", "\n  "),
    ],
    ids=["crlf", "bom", "utf-16", "empty documents", "other objects", "a list"],
)
def test_a_file_as_people_save_it_gives_the_same_pool(content, read):
    assert read(content) == read(POOL)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (POOL.replace("replicas", "replica"), "spec.replica: unknown field"),
        (POOL.replace("2", "-1"), "spec.replicas: .*greater than or equal to 0"),
        (POOL.replace("  model: hf://owner/model\n", ""), "spec.model: Field required"),
        (
            POOL.replace("hf://owner/model", "pvc://claim/path"),
            "spec.model: pvc:// needs a cluster",
        ),
        (POOL.replace("  replicas", "\treplicas"), "line 6"),
        (POOL + "  replicas: 3\n", "line 7: the key replicas is given twice"),
        (f"{POOL}---\n{POOL}", "metadata.name: chat is taken"),
        ("just words", "not a Kubernetes object"),
    ],
)
def test_a_mistake_gets_the_file_the_field_and_the_cause(content, complaint, read):
    with pytest.raises(StartupError, match=rf"pools\.yaml: .*{complaint}"):
        read(content)


def test_a_file_without_pools_is_a_mistake(read):
    with pytest.raises(StartupError, match="there is no InferencePool"):
        read(SECRET)


def test_a_folder_counts_from_the_file(read, tmp_path):
    (local,) = read(POOL.replace("hf://owner/model", "models/mine"))
    assert local.locate(local.pool.spec.model) == str(tmp_path.resolve() / "models/mine")
