"""However the same bytes are cut into tokens, the deltas join to the same answer."""

import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from inferpool_worker.events import Cause, Delta, Finish, Part
from inferpool_worker.parsing import call_formats
from inferpool_worker.parsing.plan import OutputPlan, Tools
from inferpool_worker.parsing.transcript import Transcript
from tests.worker.client import CHAT

FRAGMENTS = ["a", "b", "ab", " ", "\n", "é", "😀", "<", "</", "think>", "<think>", "</think>"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)
stop_lists = st.lists(st.text("ab <\né", min_size=1, max_size=3), max_size=3)
cut_lists = st.lists(st.integers(1, 9), min_size=1)


class Pieces:
    """A vocabulary whose tokens are the given bytes, cut at the given distances."""

    def __init__(self, data, cuts):
        ends = itertools.accumulate(itertools.cycle(cuts), initial=0)
        spans = itertools.takewhile(lambda span: span[0] < len(data), itertools.pairwise(ends))
        self.visible = [data[start:end] for start, end in spans]


def run(data, cuts, plan, stops=()):
    vocabulary, whole, finish = Pieces(data, cuts), Delta(0), None
    transcript = Transcript(plan, tuple(stops), vocabulary)
    for token in range(len(vocabulary.visible)):
        if finish := transcript.feed(token, None, whole, stops=True):
            break
    return whole, transcript.close(finish or Finish(Cause.END), None, whole)


def by_the_rules(text, stops):
    """Reasoning, content and the stop string, worked out from the whole text."""
    reasoning = ""
    if text.lstrip().startswith("<think>"):
        reasoning, _, text = text.partition("<think>")[2].partition("</think>")
        text = text.lstrip("\n")
    for end in range(len(text) + 1):
        if stop := max((stop for stop in stops if text[:end].endswith(stop)), key=len, default=""):
            return reasoning, text[: end - len(stop)], stop
    return reasoning, text, None


@settings(max_examples=400)
@given(st.sampled_from(["", "<think>"]), texts, stop_lists, cut_lists, st.integers(0, 2))
def test_reasoning_stops_and_characters(opening, text, stops, cuts, lost_bytes):
    data = (opening + text).encode()
    data = data[: len(data) - lost_bytes]
    whole, finish = run(data, cuts, OutputPlan("think"), stops)
    expected = by_the_rules(data.decode(errors="replace"), stops)
    assert (whole.text(Part.REASONING), whole.text(Part.CONTENT), finish.stop) == expected


strings = st.text('{}"\\ é😀</tool_call>', max_size=6)
values = st.recursive(
    strings, lambda inner: st.dictionaries(strings, inner, max_size=2), max_leaves=4
)
call_lists = st.lists(
    st.tuples(st.sampled_from(["a", "a.b-c"]), st.dictionaries(strings, values, max_size=2)),
    min_size=1,
    max_size=3,
)
FORMATS = [call_formats.TAGGED, call_formats.MISTRAL, call_formats.MISTRAL_LIST]


@settings(max_examples=200)
@given(st.sampled_from([*FORMATS, call_formats.LLAMA_3]), texts, call_lists, cut_lists)
def test_calls(form, prose, calls, cuts):
    calls = [(name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
    prose, calls = ("", calls[:1]) if form.bare else (prose, calls)
    heads = [form.opener + form.head] + [form.between or form.tail + form.opener + form.head] * 2
    written = (head.replace("NAME", n) + a for head, (n, a) in zip(heads, calls, strict=False))
    plan = OutputPlan(tools=Tools({}, {}, form, required=False, parallel=True))
    whole, finish = run((prose + "".join(written) + form.tail).encode(), cuts, plan)
    assert [(b.name, b.text) for b in whole.blocks() if b.part is Part.CALL] == calls
    assert (whole.text(Part.CONTENT), finish.cause) == (prose, Cause.TOOL_CALLS)


def test_through_the_server(qwen):
    @settings(max_examples=60)
    @given(st.lists(st.tuples(texts, st.booleans()), max_size=3), stop_lists)
    def check(pieces, stops):
        qwen.says([text.encode() if as_bytes else text for text, as_bytes in pieces])
        answer = qwen.chat(stop=stops, logprobs=True)
        said = answer.get("reasoning", ""), answer["content"] or "", answer["stop_reason"]
        assert said == by_the_rules("".join(text for text, _ in pieces), stops)
        scored = b"".join(bytes(entry["bytes"]) for entry in answer["logprobs"]["content"])
        assert said[1].encode() in scored

    check()


def test_a_stream_holds_back_only_what_could_become_a_stop(qwen):
    *chunks, _, _ = qwen.says([b"xaabyab"]).events(CHAT, stop=["abc"])
    assert [chunk["choices"][0]["delta"]["content"] for chunk in chunks] == ["x", "a", "aby"]
