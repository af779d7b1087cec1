"""Questions about a JSON value that has not been decoded. A wrong type is never an error."""

import re

import msgspec
from msgspec import Raw

from inferpool_router.metadata.json_arrays import Json, items

ABSENT = Raw()
TRUE = Raw(b"true")

# Names and ids are far shorter. What is kept of a longer one still matches nothing.
_MAX_STRING = 1024
_EMPTY = re.compile(rb'|null|false|""|[\[{]\s*+[\]}]')
_decode_string = msgspec.json.Decoder(str).decode
_decode_number = msgspec.json.Decoder(float).decode


def string(value: Json) -> str | None:
    """The value, if it is a string that is not empty."""
    try:
        return _decode_string(value)[:_MAX_STRING] or None
    except msgspec.DecodeError:
        return None


def number(value: Json) -> float | None:
    try:
        return _decode_number(value)
    except msgspec.DecodeError:
        return None


def filled(*values: Json) -> bool:
    """Whether any value is other than absent, null, false, "", [] or {}."""
    return not all(_EMPTY.fullmatch(value) for value in values)


def lists(word: str, *values: Json) -> bool:
    """Whether any value is an array that holds `word`."""
    return any(string(item) == word for value in values for item in items(value))
