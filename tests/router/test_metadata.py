"""What a body needs, against a plain reading of the same body with `json.loads`."""

import asyncio
import base64
import json
import random
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferpool.errors import ApiError
from inferpool_router.metadata import json_arrays, pieces
from inferpool_router.metadata.reader import BodyReader
from inferpool_router.metadata.routes import ROUTES
from tests.router.harness import CHAT, IMAGE, chat

PART_TYPES = {
    "image_input": ["image", "image_url", "input_image"],
    "audio_input": ["audio", "audio_url", "input_audio"],
    "video_input": ["video", "video_url", "input_video"],
}
FIELDS = {
    "image_input": ["image", "images"],
    "audio_input": ["audios", "audio_inputs"],
    "video_input": ["video", "videos"],
    "audio_output": ["audio"],
}
MEDIA = base64.b64encode(random.Random(0).randbytes(300_000)).decode()


def is_filled(value):
    return not (value is None or value is False or value in ("", [], {}))


def as_list(value):
    return value if isinstance(value, list) else []


def objects(value):
    return [item for item in as_list(value) if isinstance(item, dict)]


def parts_of(holder):
    for part in objects(holder.get("content")):
        yield part
        if part.get("type") == "tool_result":
            yield from parts_of(part)


def reference(data, path):
    try:
        body = json.loads(data.decode("utf-8-sig"))
    except ValueError:
        return 400
    if not isinstance(body, dict):
        return 400
    model = body["model"] if isinstance(body.get("model"), str) and body["model"] else None
    stream = body.get("streaming" if path == "/v1/generate" else "stream") is True
    found = {"streaming"} if stream else set()
    found |= {word for word, keys in FIELDS.items() if any(is_filled(body.get(k)) for k in keys)}
    if "audio" in as_list(body.get("modalities")) + as_list(body.get("output_modalities")):
        found.add("audio_output")
    messages = objects(body.get("messages"))
    messages += objects(body.get("input")) if path == "/v1/responses" else []
    types = [part.get("type") for message in messages for part in parts_of(message)]
    found |= {word for word, kinds in PART_TYPES.items() if any(kind in types for kind in kinds)}
    voices = [
        body.get("ref_audio"),
        *(r.get("audio_path") for r in objects(body.get("references"))),
    ]
    if path == "/v1/audio/speech" and any(map(is_filled, voices)):
        found.add("audio_input")
    required = ROUTES[path].requires
    return model, stream, required | found if required else set()


def read(data, path=CHAT, step=1 << 30, content_type=b"application/json"):
    """As if it had arrived in reads of `step` bytes."""
    body = []
    for start in range(0, len(data), step):
        pieces.add(body, data[start : start + step])
    return asyncio.run(BodyReader().needs(body, ROUTES[path], content_type))


def ours(*arguments, **options):
    try:
        needs = read(*arguments, **options)
    except ApiError as error:
        return error.status
    return needs.model, needs.stream, needs.capabilities


kinds = st.sampled_from(["text", "tool_result", *(k for ks in PART_TYPES.values() for k in ks)])
SCALARS = [None, True, False, 0, 1.5, "", " ", "m", "audio", "true", 'é"\\', "],{"]
LISTS = [[], [[]], [None], ["audio"], ["text", {"a": 1}, "audio"], [["audio"]], ["image"], [IMAGE]]
odd = st.sampled_from([*SCALARS, *LISTS, {}, {"audio": 1}, IMAGE])


def lists_of(shape):
    return st.lists(shape | odd, max_size=3) | odd


def shaped(**fields):
    return st.fixed_dictionaries({}, optional=fields)


leaf = shaped(type=kinds | odd, text=odd, content=odd)
part = leaf | st.fixed_dictionaries({"type": st.just("tool_result"), "content": lists_of(leaf)})
messages = lists_of(shaped(role=st.just("user") | odd, content=lists_of(part)))
plain_keys = st.sampled_from(
    ["model", "stream", "streaming", "modalities", "output_modalities", "ref_audio", "request_id"]
    + ["timeout", "priority", "prompt", "prompt_cache_key", "system", "other"]
    + [key for keys in FIELDS.values() for key in keys]
)
entries = st.one_of(
    st.tuples(plain_keys, odd),
    st.tuples(st.sampled_from(["stream", "streaming"]), st.booleans()),
    st.tuples(st.sampled_from(["messages", "input", "tools"]), messages),
    st.tuples(st.just("references"), lists_of(shaped(audio_path=odd))),
)
paths = st.sampled_from([CHAT, "/v1/responses", "/v1/generate", "/v1/audio/speech", "/tokenize"])


@st.composite
def bodies(draw):
    """With duplicate keys, escaped keys and any spacing."""
    style = {"indent": draw(st.sampled_from([None, 1])), "ensure_ascii": draw(st.booleans())}
    pairs = draw(st.lists(entries, max_size=6))
    text = ",".join(f'"{key}" :{json.dumps(value, **style)}' for key, value in pairs)
    if draw(st.booleans()):
        text = text.replace("m", "\\u006d").replace("[]", "[\r\n]").replace("{}", "{\t}")
    return (draw(st.sampled_from(["", " \n", "\ufeff"])) + "{" + text + "}").encode()


@settings(max_examples=1000)
@given(bodies(), paths)
def test_any_shape_is_read_as_json_loads_reads_it(data, path):
    assert ours(data, path) == reference(data, path)


@settings(max_examples=300)
@given(bodies(), paths, st.integers(2, 60))
def test_long_arrays_are_read_the_same_in_batches(data, path, batch):
    with patch.object(json_arrays, "_BATCH_BYTES", batch):
        assert ours(data, path) == reference(data, path)


@settings(max_examples=500)
@given(bodies(), st.integers(0), st.sampled_from([*b'"\\{}[],:\n 1\xff', None]))
def test_damaged_json_is_refused_exactly_when_json_loads_refuses_it(data, place, byte):
    place %= len(data)
    data = data[:place] + bytes([] if byte is None else [byte]) + data[place + 1 :]
    assert ours(data) == reference(data, CHAT)


@settings(max_examples=300)
@given(
    st.sampled_from([f'"{MEDIA}"', f'"{"7" * 400_000}"', f"0.{'7' * 400_000}", MEDIA]),
    st.sampled_from([b"", b"\n", b"\\n", b"\\", b'"', b'","', b'\\"', b"\xff", "é".encode(), b"x"]),
    st.integers(0, 400_000),
    st.sampled_from([1000, 40_001, 65_536, 131_074, 1 << 30]),
)
def test_long_values_are_checked_in_full_however_they_arrive(value, flaw, place, step):
    value = value.encode()
    data = b'{"images":[%b%b%b],"model":"m"}' % (value[:place], flaw, value[place:])
    assert ours(data, step=step) == reference(data, CHAT)


@pytest.mark.parametrize(
    "filler", [MEDIA * 50, 'say "é"\n' * 300_000, "say " * 5_000_000], ids=["media", "2MB", "20MB"]
)
def test_the_whole_table_applies_to_large_bodies(filler):
    parts = [{"type": "text", "text": filler}, {"type": "input_audio"}]
    body = {"messages": [{"content": parts}], "videos": [1], "model": "last", "stream": True}
    data = json.dumps(body).encode()
    expected = "last", True, {"chat", "streaming", "audio_input", "video_input"}
    assert ours(data, step=250_000) == expected
    assert ours(data[:-1], step=250_000) == 400


def test_a_part_is_found_behind_a_great_many_others():
    assert "image_input" in read(json.dumps(chat([{}] * 400_000 + [IMAGE])).encode()).capabilities


@pytest.mark.parametrize("depth", [5_000, 2_000_000])
def test_deep_nesting_is_refused(depth):
    with pytest.raises(ApiError, match="nested too deeply"):
        read(b'{"a":' + b"[" * depth + b"]" * depth + b"}")


@pytest.mark.parametrize("data", [b"[]", b"null", b'"m"', b" ", b"{}{}", b'{"a":NaN}', b"model=m"])
def test_only_one_json_object_is_a_body(data):
    assert ours(data) == 400


@pytest.mark.parametrize("half", [0xD83D, 0xDE00])
def test_half_an_emoji_is_named_as_the_cause(half):
    with pytest.raises(ApiError, match="half a surrogate pair"):
        read(json.dumps(chat("cut " + chr(half))).encode())
    with pytest.raises(ApiError, match="trailing"):
        read(json.dumps(chat("whole \U0001f600")).encode() + b"x")


def key_of(body, **options):
    return read(json.dumps(body).encode(), **options).affinity


def test_a_conversation_keeps_its_key_and_shares_it_with_no_other():
    system, first = {"role": "system", "content": "rules"}, {"role": "user", "content": "one"}
    later = [{"role": "assistant", "content": "a"}, {"role": "user", "content": "two"}]
    marked = {"role": "user", "content": [{"type": "text", "text": "one", "cache_control": {}}]}
    key = key_of({"messages": [system, first]})
    assert key_of({"messages": [system, first, *later]}) == key
    assert key_of({"messages": [system, marked, *later]}) == key
    assert key_of({"messages": [system, later[1]]}) != key


def test_the_key_of_an_image_does_not_depend_on_how_it_arrived():
    def keys(media):
        body = chat([{"type": "image_url", "image_url": {"url": "data:;base64," + media}}])
        return {key_of(body, step=step) for step in (999, 40_000, 65_537, 1 << 30)}

    assert len(keys(MEDIA)) == 1
    assert keys(MEDIA) != keys(MEDIA + "AAAA")


FORM = b'multipart/form-data; boundary="x y"'


def form(fields):
    head = b'--x y\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n'
    return b"".join(head % field for field in fields) + b"--x y--\r\n"


form_fields = st.tuples(
    st.sampled_from([b"model", b"stream", b"file"]),
    st.sampled_from([b"", b'; filename="a; name=model"']),
    st.sampled_from([b"", b"m", b"true", b"false", b'\r\n--x\r\nname="model"\r\n\r\nz']),
)


@given(st.lists(form_fields, max_size=5))
def test_form_fields_count_wherever_they_stand(fields):
    values = {name: value.decode() for name, filename, value in fields if not filename}
    needs = read(form(fields), "/v1/audio/transcriptions", content_type=FORM)
    assert needs.model == (values.get(b"model") or None)
    assert needs.stream == (values.get(b"stream") == "true")


def test_a_field_is_found_behind_a_large_file():
    data = form([(b"file", b'; filename="a"', bytes(20 << 20)), (b"model", b"", b"ears")])
    assert read(data, "/v1/audio/transcriptions", 1 << 20, FORM).model == "ears"


def test_a_form_that_is_cut_short_anywhere_is_refused():
    data = form([(b"model", b"", b"m"), (b"file", b'; filename="a"', b"RIFF")])
    assert {ours(data[:end], content_type=FORM) for end in range(1, len(data) - 2)} == {400}
