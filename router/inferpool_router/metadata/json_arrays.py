"""The elements of a JSON array, without ever holding a million of them at once."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")
# One valid JSON value, or nothing.
Json = Raw | memoryview

# How a value of each type starts.
OBJECT, ARRAY, STRING = b'{["'

_BATCH_BYTES = 1 << 20
# The deepest element of an array that is longer than one batch.
_MAX_DEPTH = 64

_decode_items = msgspec.json.Decoder(list[Raw]).decode


class ObjectsIn(Generic[T]):
    """Reads the objects in an array as `shape`, and passes over everything else."""

    def __init__(self, shape: type[T]) -> None:
        self._decode_one = msgspec.json.Decoder(shape).decode
        self._decode_all: Callable[[Json], list[T]]
        self._decode_all = msgspec.json.Decoder(list[shape]).decode  # type: ignore[valid-type]

    def __call__(self, value: Json) -> Iterable[T]:
        if 0 < len(value) <= _BATCH_BYTES:
            try:
                return self._decode_all(value)
            except msgspec.ValidationError:
                pass
        return (self._decode_one(item) for item in items(value) if memoryview(item)[0] == OBJECT)


def items(value: Json) -> Iterator[Json]:
    """The elements of an array. Any other value has none."""
    array = memoryview(value)
    if not array or array[0] != ARRAY:
        return
    if len(array) <= _BATCH_BYTES:
        yield from _decode_items(array)
        return
    element, elements = _patterns()
    start = 1
    while start < len(array):
        if found := elements.match(array, start, start + _BATCH_BYTES):
            yield from _decode_items(b"[%b]" % array[start : found.end() - 1].tobytes())
        elif found := element.match(array, start):
            yield array[found.start(1) : found.end(1)]
        else:
            raise RecursionError
        start = found.end()


@cache
def _patterns() -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """One element, and a run of them, each with the comma or bracket that follows it."""
    string = rb'"(?:[^"\\]++|\\.)*+"'
    inside = rb'(?:[^"\[\]{}]++|%b)*+' % string
    for _ in range(_MAX_DEPTH - 1):
        inside = rb'(?:[^"\[\]{}]++|%b|[\[{]%b[\]}])*+' % (string, inside)
    value = rb'(?:[^"\[\]{},]++|%b|[\[{]%b[\]}])*+' % (string, inside)
    return re.compile(rb"\s*+(%b)[,\]]" % value), re.compile(rb"(?:%b[,\]])++" % value)
