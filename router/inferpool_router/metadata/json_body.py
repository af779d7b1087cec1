"""What a JSON body needs.

Every field is declared `Raw`: a slice of the body that is checked but not decoded. So no shape
is an error, text is never copied, and of duplicate keys the last one counts.
"""

import codecs
import re
from zlib import crc32

import msgspec
from msgspec import Raw

from inferpool.capabilities import AUDIO_INPUT, AUDIO_OUTPUT, IMAGE_INPUT, STREAMING, VIDEO_INPUT
from inferpool.errors import ApiError
from inferpool_router.metadata.abridge import KEPT
from inferpool_router.metadata.json_arrays import ObjectsIn
from inferpool_router.metadata.json_values import ABSENT, TRUE, filled, lists, number, string
from inferpool_router.metadata.messages import read_messages
from inferpool_router.metadata.needs import Needs
from inferpool_router.metadata.routes import Route

# From this size, even a conversation's first request has a prefix worth returning to.
_LONG_OPENING = 2048
_HALF_A_PAIR = re.compile(
    rb"\\u(?:d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f])", re.IGNORECASE
)
_NO_MODEL = (ABSENT, Raw(b"null"), Raw(b'""'))


class _Body(msgspec.Struct, gc=False):
    model: Raw = ABSENT
    stream: Raw = ABSENT
    streaming: Raw = ABSENT
    request_id: Raw = ABSENT
    timeout: Raw = ABSENT
    priority: Raw = ABSENT
    prompt_cache_key: Raw = ABSENT
    # The prompt, as each dialect names it.
    messages: Raw = ABSENT
    input: Raw = ABSENT
    system: Raw = ABSENT
    instructions: Raw = ABSENT
    prompt: Raw = ABSENT
    text: Raw = ABSENT
    input_ids: Raw = ABSENT
    input_token_ids: Raw = ABSENT
    # Media.
    image: Raw = ABSENT
    images: Raw = ABSENT
    audios: Raw = ABSENT
    audio_inputs: Raw = ABSENT
    video: Raw = ABSENT
    videos: Raw = ABSENT
    audio: Raw = ABSENT
    modalities: Raw = ABSENT
    output_modalities: Raw = ABSENT
    ref_audio: Raw = ABSENT
    references: Raw = ABSENT


class _Reference(msgspec.Struct, gc=False):
    audio_path: Raw = ABSENT


_decode = msgspec.json.Decoder(_Body).decode
_references = ObjectsIn(_Reference)


def read_json(data: bytes | bytearray, route: Route) -> Needs:
    try:
        has_bom = data[0] == 0xEF and data[:3] == codecs.BOM_UTF8
        return _needs(_decode(memoryview(data)[3:] if has_bom else data), route, len(data))
    except msgspec.ValidationError:
        raise _invalid("must be one JSON object") from None
    except msgspec.DecodeError as error:
        cause = re.sub(r"^JSON is malformed: | \(byte \d+\)$", "", str(error))
        if _HALF_A_PAIR.search(data):
            cause = "it has half a surrogate pair, as when an emoji is cut in two"
        raise _invalid(f"is not valid JSON: {cause}") from None
    except RecursionError:
        raise _invalid("is JSON that is nested too deeply") from None


def check_utf8(data: bytes | bytearray) -> None:
    # In slices, since the decoded text can be four times the size.
    decoder, view, step = codecs.getincrementaldecoder("utf-8")(), memoryview(data), 1 << 16
    try:
        for start in range(0, len(data), step):
            decoder.decode(view[start : start + step])
    except UnicodeDecodeError:
        raise _invalid("is not valid JSON: it is not UTF-8") from None


def _invalid(problem: str) -> ApiError:
    return ApiError(400, f"the request body {problem}", code="invalid_json")


def _needs(body: _Body, route: Route, size: int) -> Needs:
    needs = Needs(route.requires, string(body.model))
    needs.is_json = True
    if needs.model is None:
        # A model of another type stays as it is, for the worker to refuse.
        needs.lacks_model = body.model in _NO_MODEL
    if route.path == "/v1/generate":
        needs.stream = body.streaming == TRUE
        if (priority := number(body.priority)) is not None and 0 <= priority <= 1:
            needs.priority = priority
    else:
        needs.stream = body.stream == TRUE
    if body.request_id:
        needs.request_id = string(body.request_id)
    if route.requires:
        found: set[str] = {STREAMING} if needs.stream else set()
        _read_prompt(body, route, needs, found)
        _find_media(body, route, found)
        if found:
            needs.capabilities |= found
        if body.timeout and (timeout := number(body.timeout)) and timeout > 0:
            needs.timeout = timeout
    if body.prompt_cache_key and (key := string(body.prompt_cache_key)):
        needs.affinity, needs.established = crc32(key.encode()), True
    elif size >= _LONG_OPENING:
        needs.established = True
    return needs


def _read_prompt(body: _Body, route: Route, needs: Needs, found: set[str]) -> None:
    """Find the affinity key, and add what the prompt's parts need to `found`."""
    if body.messages:
        needs.affinity, needs.established = read_messages(body.messages, found)
    if route.path == "/v1/responses" and body.input:
        needs.affinity, needs.established = read_messages(body.input, found)
    if needs.affinity is None:
        if prompt := body.prompt or body.input_token_ids or body.input_ids or body.text:
            needs.affinity = crc32(memoryview(prompt)[:KEPT])
    elif preamble := body.system or body.instructions:
        needs.affinity = crc32(memoryview(preamble)[:KEPT], needs.affinity)


def _find_media(body: _Body, route: Route, found: set[str]) -> None:
    # The first test of each line only spares the usual request the calls.
    if (body.image or body.images) and filled(body.image, body.images):
        found.add(IMAGE_INPUT)
    if (body.audios or body.audio_inputs) and filled(body.audios, body.audio_inputs):
        found.add(AUDIO_INPUT)
    if (body.video or body.videos) and filled(body.video, body.videos):
        found.add(VIDEO_INPUT)
    if (body.audio or body.modalities or body.output_modalities) and (
        filled(body.audio) or lists("audio", body.modalities, body.output_modalities)
    ):
        found.add(AUDIO_OUTPUT)
    if route.path == "/v1/audio/speech" and (
        filled(body.ref_audio) or any(filled(r.audio_path) for r in _references(body.references))
    ):
        found.add(AUDIO_INPUT)
