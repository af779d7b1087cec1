"""Sums up each row of logits on the device, so that most rows never have to leave it.

`sampling/summary.py` reads the result. Every operator here can be replayed in a CUDA graph.
"""

from collections.abc import Iterator

import numpy as np

from inferpool_worker.models.graph import Graph

SHORTLIST = 64  # the likeliest tokens that a summary lists
_DRAW_GROUP = 256
_RANK_GROUP = 32

# The columns of a summary: a sum that is not finite when any logit is not; the likeliest token;
# the draws; the shortlist's logits; and its tokens. A draw is made at the row's temperature, with
# no filter. Its columns are the token, its probability over that of the likeliest, and the
# probability of the tokens that rank above it.
CHECKSUM, LIKELIEST, FIRST_DRAW, DRAW_WIDTH = 0, 1, 2, 3
DRAWS = 2  # with one, top_p 0.9 would send a tenth of all rows to the host
FIGURES = FIRST_DRAW + DRAWS * DRAW_WIDTH
SUMMARY_WIDTH = FIGURES + 2 * SHORTLIST


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._op = graph, graph.apply

    def _number(self, value: float) -> str:
        return self._graph.constant(np.array(value, np.float32))

    def _reduce(self, op: str, value: str, axis: int = 1) -> str:
        return self._op(op, value, self._graph.integers(axis), keepdims=int(axis == 1))

    def _take(self, value: str, columns: str) -> str:
        return self._op("GatherElements", value, columns, axis=1)

    def _running_sum(self, value: str) -> str:
        return self._op("CumSum", value, self._graph.constant(np.array(1, np.int64)))

    def _first_above(self, sums: str, target: str) -> str:
        passed = self._graph.cast(self._op("Greater", sums, target), np.float32)
        return self._op("ArgMax", passed, axis=1)

    def _members(self, groups: str, size: int) -> str:
        """From groups as [rows, n] to their tokens as [rows, n * size]."""
        graph = self._graph
        starts = self._op("Mul", graph.reshape(groups, 0, -1, 1), graph.integers(size))
        return graph.reshape(self._op("Add", starts, graph.integers(*range(size))), 0, -1)

    def _top(self, value: str) -> tuple[str, str]:
        values, columns = self._graph.new_name("top"), self._graph.new_name("columns")
        self._graph.node("TopK", [value, self._graph.integers(SHORTLIST)], [values, columns])
        return values, columns

    def _shortlist(self, logits: str) -> tuple[str, str]:
        """The best tokens are in the groups with the best maxima, and those are far fewer."""
        grouped = self._graph.reshape(logits, 0, -1, _RANK_GROUP)
        _, groups = self._top(self._reduce("ReduceMax", grouped, 2))
        candidates = self._members(groups, _RANK_GROUP)
        values, columns = self._top(self._take(logits, candidates))
        return values, self._take(candidates, columns)

    def _draws(self, weights: str, width: int, shares: list[str]) -> Iterator[str]:
        """For each share, the columns of the token at which the running sum passes it."""
        op = self._op
        sums = self._reduce("ReduceSum", self._graph.reshape(weights, 0, -1, _DRAW_GROUP), 2)
        running = self._running_sum(sums)
        total, before = self._reduce("ReduceMax", running), op("Sub", running, sums)
        for share in shares:
            target = op("Mul", share, total)
            group = self._first_above(running, target)
            rest = op("Sub", target, self._take(before, group))
            members = self._members(group, _DRAW_GROUP)
            place = self._first_above(self._running_sum(self._take(weights, members)), rest)
            drawn = self._take(members, place)
            weight, token = self._take(weights, drawn), self._graph.cast(drawn, np.float32)
            above = self._weight_above(weights, width, token, weight)
            yield from (token, weight, op("Div", above, total))

    def _weight_above(self, weights: str, width: int, token: str, weight: str) -> str:
        """Among equals, the lower id ranks above."""
        op = self._op
        earlier = op("Less", self._graph.constant(np.arange(width, dtype=np.float32)), token)
        floor = op("Where", earlier, op("Mul", weight, self._number(1 - 2**-23)), weight)
        above = op("Where", op("Greater", weights, floor), weights, self._number(0))
        return self._reduce("ReduceSum", above)

    def build(self, raw: str, tokens: int) -> None:
        graph, op = self._graph, self._op
        draws = graph.input("draws", np.float32, ["answers", 1 + DRAWS])
        inverse_temperature, *shares = graph.split(draws, *[1] * (1 + DRAWS), axis=1)
        width = max(-(-tokens // _DRAW_GROUP) * _DRAW_GROUP, SHORTLIST * _RANK_GROUP)
        known = op("Slice", raw, graph.integers(0), graph.integers(tokens), graph.integers(1))
        logits = op("Pad", known, graph.integers(0, 0, 0, width - tokens), self._number(-1e30))
        shifted = op("Sub", logits, self._reduce("ReduceMax", logits))
        weights = op("Exp", op("Mul", shifted, inverse_temperature))
        best_logits, best_tokens = self._shortlist(logits)
        columns = [
            self._reduce("ReduceSum", raw),
            graph.cast(op("ArgMax", logits, axis=1), np.float32),
            *self._draws(weights, width, shares),
            best_logits,
            graph.cast(best_tokens, np.float32),
        ]
        summary = graph.output("summary", np.float32, ["answers", SUMMARY_WIDTH])
        graph.node("Concat", columns, [summary], axis=1)


def add_summary(graph: Graph, logits: str, tokens: int) -> None:
    """Only the first `tokens` logits belong to the tokenizer, and can be chosen."""
    _Builder(graph).build(logits, tokens)
