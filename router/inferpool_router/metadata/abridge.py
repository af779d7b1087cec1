"""Cuts long strings, such as base64 media, out of a JSON text before it is parsed.

A parser passes over a string once for each level that it is nested in. Here it is checked once,
and the short text that remains is valid exactly when the whole one is.
"""

import zlib

import msgspec

LONG_STRING = 32 << 10
# The start of a cut string stays, and a checksum of its end, since affinity keys read them.
KEPT = 512
# One of these follows each closing quote. After any other byte, we are inside a string.
_AFTER_A_STRING = b":,]} \t\r\n"

_check = msgspec.json.Decoder(msgspec.Raw).decode


def abridge(data: bytes | bytearray) -> bytes | bytearray:
    view = memoryview(data)
    pieces: list[memoryview | bytes] = []
    copied = end = 0
    # Each long gap between two quotes covers one of the places that this looks at.
    while (end := data.find(b'"', (place := end + LONG_STRING))) != -1:
        start = data.rfind(b'"', 0, place)
        if start != -1 and end - start > LONG_STRING and _can_cut(data, start, end):
            pieces += view[copied : start + KEPT], b"%d" % zlib.crc32(view[end - KEPT : end])
            copied = end
    # A copy must pay for itself: in memory, above all.
    if not pieces or sum(map(len, pieces)) + len(data) - copied > max(len(data) // 2, 1 << 20):
        return data
    return b"".join([*pieces, view[copied:]])


def _can_cut(data: bytes | bytearray, opening: int, closing: int) -> bool:
    kept = data[opening + 1 : opening + KEPT]
    if kept[0] in _AFTER_A_STRING or b"\\" in kept or not kept.isascii():
        return False
    try:
        _check(memoryview(data)[opening : closing + 1])
    except msgspec.DecodeError:
        return False
    return True
