"""How fast a line of waiting requests moves, and whether it is overrun."""

from collections import deque
from dataclasses import dataclass

# The time for each request is judged from this many.
_SAMPLE = 32
# A period lasts until it has both.
_PERIOD_SECONDS, _PERIOD_ARRIVALS = 2, 8


@dataclass(slots=True)
class _Period:
    start: float
    arrived: int = 0
    served: int = 0


class Pace:
    def __init__(self, now: float) -> None:
        self._served_at: deque[float] = deque(maxlen=_SAMPLE)
        # Two that have ended, and the present one.
        self._periods = deque([_Period(now)], maxlen=3)

    def note_arrival(self, now: float) -> None:
        """Of any request, refused or not."""
        period = self._periods[-1]
        if now - period.start >= _PERIOD_SECONDS and period.arrived >= _PERIOD_ARRIVALS:
            self._periods.append(_Period(now))
        self._periods[-1].arrived += 1

    def note_served(self, now: float) -> None:
        self._served_at.append(now)
        self._periods[-1].served += 1

    def seconds_each(self) -> float:
        """From the faster half of the sample, so that one pause does not count. 0 if unknown."""
        times, half = self._served_at, _SAMPLE // 2
        if len(times) < _SAMPLE:
            return 0
        return min(times[half - 1] - times[0], times[-1] - times[half]) / (half - 1)

    def rate_if_overrun(self) -> float | None:
        """Requests served a second, while more than twice as many keep arriving.

        One burst is no overload, and neither are callers that each wait for their answer.
        """
        *ended, present = self._periods
        if len(ended) < 2 or any(period.arrived <= 2 * period.served for period in ended):
            return None
        return sum(period.served for period in ended) / (present.start - ended[0].start)
