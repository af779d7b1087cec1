"""What is kept of a stream so that another worker can go on with it."""

from inferpool.resumption import MAX_NOTES_BYTES, NOTE_END, NOTE_START
from inferpool_router.metadata.pieces import Pieces
from inferpool_router.relay.events import MAX_EVENT_BYTES, Events
from inferpool_router.server.memory import MemoryBudget

# Journals live as long as their streams, so they leave most of the memory to new requests.
_SHARE_OF_BUDGET = 1 / 4
_STEP_BYTES = 2 << 10


class Allowance:
    """The part of the body memory that journals may take."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._size = int(budget.size * _SHARE_OF_BUDGET)
        self.used = 0

    def take(self, size: int) -> bool:
        fits = self.used + size <= self._size and self._budget.try_take(size)
        self.used += size if fits else 0
        return fits

    def give_back(self, size: int) -> None:
        self.used -= size
        self._budget.give_back(size)


class Journal:
    """The request's body and the worker's notes. Without room for them, it lets both go."""

    __slots__ = ("_allowance", "_room", "_taken", "body", "notes")

    def __init__(self, allowance: Allowance, body: Pieces) -> None:
        self._allowance = allowance
        self.body, self.notes = body, bytearray()
        self._room = self._taken = 0
        self._take(sum(map(len, body)))

    def add(self, note: bytes) -> None:
        if self.body:
            self.notes += note
            if len(self.notes) > self._room:
                more = len(self.notes) - self._room + _STEP_BYTES
                self._room += more
                self._take(more)

    def release(self) -> None:
        self._allowance.give_back(self._taken)
        self.body, self.notes, self._taken = [], bytearray(), 0

    def _take(self, size: int) -> None:
        if self._room <= MAX_NOTES_BYTES and self._allowance.take(size):
            self._taken += size
        else:
            self.release()


class NotedEvents(Events):
    """Passes a batch of events on once its note has come, which goes to the journal instead."""

    __slots__ = ("_journal", "_searched")

    def __init__(self, path: str, journal: Journal) -> None:
        super().__init__(path)
        self._journal = journal
        self._searched = 0  # no note starts before this place in what is held

    def whole(self, data: bytes) -> bytes:
        if not self._partial:
            events, _, rest = data.partition(NOTE_START)
            note, ended, rest = rest.partition(NOTE_END)
            if ended and not rest:
                self._journal.add(note)
                return events
        return self._gather(data)

    def _gather(self, data: bytes) -> bytes:
        partial, batches, done = self._partial, [], 0
        partial += data
        while (start := partial.find(NOTE_START, self._searched)) >= 0:
            self._searched = start
            if (end := partial.find(NOTE_END, start)) < 0:
                break
            batches.append(partial[done:start])
            self._journal.add(bytes(partial[start + len(NOTE_START) : end]))
            done = self._searched = end + len(NOTE_END)
        else:
            self._searched = max(len(partial) - 1, done)
        del partial[:done]
        self._searched -= done
        if len(partial) > MAX_EVENT_BYTES and not batches:
            raise OverflowError
        return b"".join(batches)
