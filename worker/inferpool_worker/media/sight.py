"""A picture or a video on its way into a prompt."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from inferpool_worker.arrays import Array, Floats
from inferpool_worker.schema import invalid
from inferpool_worker.text.chat_template import Message

PLACEHOLDER = "<image>"
_MARKER = re.compile("(\ufffc[0-9a-f]{64})")


@dataclass
class Sight:
    digest: bytes  # which no caller can guess
    is_video: bool
    text: str  # stands for it in the prompt
    # At first, what decodes its tiles. Later their features, and the file is let go.
    content: Callable[[], list[Array]] | Floats

    @property
    def marker(self) -> str:
        """Stands for it in the text of a message."""
        return f"\ufffc{self.digest.hex()}"


def in_parts(
    messages: list[Message], sights: Mapping[str, Sight]
) -> tuple[list[Message], list[Sight]]:
    """The messages as a vision model's template takes them, and their sights in order."""
    shown: list[Sight] = []

    def part(text: str) -> dict[str, str]:
        if (sight := sights.get(text)) is None:
            return {"type": "text", "text": text}
        shown.append(sight)
        return {"type": "text", "text": PLACEHOLDER} if sight.is_video else {"type": "image"}

    pieces = ([p for p in _MARKER.split(message["content"]) if p] or [""] for message in messages)
    parted = [m | {"content": [*map(part, p)]} for m, p in zip(messages, pieces, strict=True)]
    return parted, shown


def spelled_out(prompt: str, sights: Sequence[Sight]) -> str:
    """With each placeholder that the template wrote replaced by its sight's text."""
    first, *rest = prompt.split(PLACEHOLDER)
    if len(rest) != len(sights):
        raise invalid("messages", "the model's chat template takes no picture at that place")
    return first + "".join(sight.text + text for sight, text in zip(sights, rest, strict=True))
