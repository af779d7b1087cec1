"""Refuses JSON that would be costly to parse, without parsing it.

A value takes up to thirty times its text in memory, and the parser holds the interpreter's lock.
"""

from collections.abc import Iterable

from inferpool.errors import ApiError

# Strings (keys too), arrays and objects; and values of any kind, which admits long lists of ids.
MOST_ITEMS, MOST_VALUES = 250_000, 2_000_000
_NO_MARK = bytes(set(range(256)) - set(b'"[{,'))


def check_json_size(texts: Iterable[bytes | bytearray], what: str) -> None:
    """The limits are for all the texts together."""
    items = values = 0
    for text in texts:
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        pieces = bytes(text.translate(None, _NO_MARK)).split(b'"', 2 * MOST_ITEMS + 2)
        outside_strings = b"".join(pieces[::2])
        commas = outside_strings.count(b",")
        items += len(pieces) // 2 + len(outside_strings) - commas
        values += commas + 1
        if items > MOST_ITEMS:
            raise _too_many(what, f"{MOST_ITEMS:,} strings, arrays and objects")
        if values > MOST_VALUES:
            raise _too_many(what, f"{MOST_VALUES:,} values")


def _too_many(what: str, limit: str) -> ApiError:
    return ApiError(413, f"there are more than {limit} in {what}", code="payload_too_large")
