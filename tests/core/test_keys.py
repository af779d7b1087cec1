"""`inferpool keys` on a file, and the servers that read what it writes."""

import codecs
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferpool.errors import ApiError, StartupError
from inferpool.keys import key_file, tenant
from inferpool.keys.gate import Gate
from inferpool.keys.stores import FileStore
from tests.keys import bearer
from tests.support import EMBEDDING_MODEL, INFERPOOL, eventually, serving

# What a user has stored. Every release must go on reading it.
STORED = b"""{"tenants": {"search": {"models": ["chat"], "maxConcurrency": 8,
  "requestsPerMinute": 600, "priority": 1,
  "keys": [{"created": "2027-01-02T10:00:00Z", "note": "ci",
  "sha256": "2c70e12b7a0646f92279f427c7b38e7334d8e5389cff167a1dc30e73f826b683"}]}}}"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "keys.json"


def inferpool(*arguments, status=0):
    done = subprocess.run([*INFERPOOL, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).strip()


def test_keys_are_made_limited_and_revoked_while_a_pool_serves(file, tmp_path):
    def embed(key):
        body = {"model": "embed", "input": "Hello"}
        return httpx.post(f"{server.url}/v1/embeddings", json=body, headers=bearer(key)).status_code

    first = inferpool("keys", "create", "search", "--file", file, "--note", "two\nlines")
    assert first not in file.read_text()
    pool = {"apiVersion": "inferpool.dev/v1alpha1", "kind": "InferencePool"}
    pool |= {"metadata": {"name": "embed"}, "spec": {"model": EMBEDDING_MODEL}}
    (pools := tmp_path / "pools.yaml").write_text(json.dumps(pool))
    with serving("up", pools, "--keys", file) as server:
        assert (embed(first), embed("wrong")) == (200, 401)
        (worker,) = httpx.get(f"{server.url}/workers", headers=bearer(first)).json()["workers"]
        assert httpx.post(f"{worker['url']}/v1/embeddings").status_code == 401
        assert (
            'prompt_tokens_total{tenant="search"} 3' in httpx.get(f"{worker['url']}/metrics").text
        )

        second = inferpool("keys", "create", "search", "--file", file, "--model", "chat")
        eventually(lambda: embed(second) == 403)
        inferpool("keys", "limit", "search", "--file", file, "--model", "*", "--priority", -2)
        heading, listed, _ = inferpool("keys", "list", "--file", file).splitlines()
        assert heading == "search  models: all; at once: any; a minute: any; priority: -2"
        inferpool("keys", "revoke", listed.split()[0], "--file", file)
        eventually(lambda: (embed(first), embed(second)) == (401, 200))
        assert first not in server.log


def test_a_mistake_changes_nothing_and_is_named(file):
    file.write_bytes(STORED)
    assert "tenant name" in inferpool("keys", "create", 'a"b', "--file", file, status=2)
    assert "no such key" in inferpool("keys", "revoke", "", "--file", file, status=2)
    assert file.read_bytes() == STORED
    file.write_text("{")
    assert "truncated" in inferpool("keys", "create", "a", "--file", file, status=2)
    refusal = inferpool("router", "--worker", "http://127.0.0.1:1", "--keys", file, status=2)
    assert refusal.endswith(f"error: cannot read the key file {file}: Input data was truncated")
    assert file.read_text() == "{"


def test_edits_at_the_same_time_lose_no_key(file):
    def create(_):
        return FileStore(file).edit(lambda stored: stored.add_key("a"), create=True)

    with ThreadPoolExecutor(8) as threads:
        keys = list(threads.map(create, range(24)))
    assert {Gate(file).tenant(b"", key.encode()).name for key in keys} == {"a"}


def test_the_stored_format_is_read_however_an_editor_saved_it(file):
    file.write_bytes(codecs.BOM_UTF8 + STORED.replace(b"\n", b"\r\n"))
    assert Gate(file).tenant(b"Bearer key", b"").limits.requests_per_minute == 600
    assert json.loads(key_file.decode(STORED).encode()) == json.loads(STORED)


def test_a_key_cannot_belong_to_two_tenants(file):
    entry = json.loads(STORED)["tenants"]["search"]
    file.write_text(json.dumps({"tenants": {"a": entry, "b": entry}}))
    with pytest.raises(StartupError, match="both a and b"):
        Gate(file)


@given(st.integers(0, len(STORED) - 1), st.integers(1, 20), st.binary(max_size=2))
def test_a_damaged_file_is_refused_or_still_well_formed(place, cut, put):
    try:
        read = key_file.decode(STORED[:place] + put + STORED[place + cut :])
    except key_file.BadKeyFile:
        return
    assert key_file.decode(read.encode()) == read


@given(st.integers(1, 50), st.lists(st.floats(0, 5), max_size=200))
def test_the_rate_allows_a_minutes_worth_at_once_and_then_its_pace(rate, pauses):
    caller, now, allowed = tenant.Tenant("a"), 1000.0, 0
    caller.limits = key_file.TenantEntry(requests_per_minute=rate)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tenant, "monotonic", lambda: now)
        for pause in pauses:
            now += pause
            try:
                caller.enter()
            except ApiError as error:
                assert allowed >= rate
                now += error.retry_after + 1e-6
                caller.enter()
            allowed += 1
            assert allowed <= rate * (1 + (now - 1000) / 60) + 1e-6
