"""A body in memory, as a list of pieces, so that base64 media is never copied or parsed.

A long read that is nothing but base64 stays as it came, as a memoryview. All else is gathered.
"""

import re
from itertools import groupby

from pybase64 import b64decode

from inferpool_router.metadata.abridge import KEPT, LONG_STRING

Pieces = list[bytes | bytearray | memoryview]

_LIKE_A_NUMBER = re.compile(rb"[0-9eE+]*")


def add(pieces: Pieces, data: bytes) -> None:
    if len(data) > LONG_STRING + KEPT and _is_base64(view := memoryview(data)):
        pieces.append(view)
    elif pieces and isinstance(pieces[-1], bytearray):
        pieces[-1] += data
    elif data:
        pieces.append(bytearray(data))


def joined(pieces: Pieces) -> bytes | bytearray:
    first = pieces[0]
    return first if type(first) is bytearray and len(pieces) == 1 else b"".join(pieces)


def without_media(pieces: Pieces) -> Pieces:
    """Of a JSON text, which stays exactly as valid. Each run of base64 keeps its two ends.

    Outside a string, only a number could be such a run and be valid.
    """
    kept: Pieces = []
    for is_base64, group in groupby(pieces, lambda piece: isinstance(piece, memoryview)):
        run = list(group)
        if is_base64 and not _LIKE_A_NUMBER.fullmatch(run[0][:KEPT]):
            # Still a long string, so that `abridge` leaves the same however it was split.
            run = [run[0][:LONG_STRING], run[-1][-KEPT:]]
        kept += run
    return kept


def _is_base64(data: memoryview) -> bool:
    try:
        b64decode(data[-4:], validate=True)
        b64decode(data[: len(data) // 4 * 4], validate=True)
    except ValueError:
        return False
    return True
