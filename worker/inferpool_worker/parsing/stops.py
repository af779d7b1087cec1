"""Stop strings, matched across tokens."""

from collections.abc import Iterable


def unfinished_match(text: str, markers: Iterable[str]) -> int:
    """Where the longest tail of `text` starts that could still grow into one of the markers."""
    earliest = len(text)
    for marker in markers:
        start = text.find(marker[0], max(len(text) - len(marker) + 1, 0), earliest)
        while start >= 0 and not marker.startswith(text[start:]):
            start = text.find(marker[0], start + 1, earliest)
        if start >= 0:
            earliest = start
    return earliest


class StopFilter:
    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = stops
        self._held = ""
        self.matched: str | None = None

    def feed(self, text: str, *, active: bool) -> str:
        """The text that is now known to come before any stop string."""
        if not self._stops:
            return text
        known, text = len(self._held), self._held + text
        starts = [(text.find(stop, max(known - len(stop) + 1, 0)), stop) for stop in self._stops]
        # The match that ends first wins, and of those the one that starts first.
        matches = [(start + len(stop), start, stop) for start, stop in starts if start >= 0]
        if matches and active:
            _, start, self.matched = min(matches)
            self._held = ""
            return text[:start]
        cut = unfinished_match(text, self._stops)
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
