"""What the model is shown."""

import pytest
import transformers

from tests.support import CHAT_MODEL
from tests.worker.client import CHAT, HELLO, LEGACY
from tests.worker.samples import tool
from tests.worker.scripted.families import FAMILIES


def test_the_prompt_is_the_one_that_transformers_makes(smol):
    messages = [*HELLO, {"role": "assistant", "content": " Hi 😀\n"}, *HELLO]
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL.removeprefix("hf://"))
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert smol.json("/tokenize", messages=messages)["tokens"] == expected
    assert smol.json("/detokenize", tokens=expected)["prompt"] == tokenizer.decode(expected)


@pytest.mark.parametrize("family", ["llama", "mistral_list"])
def test_bos_is_there_once(scripted, family):
    worker, bos = scripted(family), FAMILIES[family].bos
    for route, fields in ((CHAT, {}), (LEGACY, {}), (LEGACY, {"prompt": f"{bos}Hello"})):
        worker.json(route, **fields)
        assert worker.prompt.rindex(bos) == 0


@pytest.mark.parametrize("family", ["qwen", "llama", "mistral_list", "harmony", "no_tools"])
def test_special_tokens_that_a_caller_spells_stay_text(scripted, family):
    worker, names = scripted(family), (FAMILIES[family].eos, *FAMILIES[family].special)
    specials = set(map(worker.vocabulary.find, names))

    def shown(text):
        tools = [tool("a", {"properties": {text: {}}}, text)]
        worker.json(CHAT, messages=[{"role": "user", "content": text}], tools=tools, max_tokens=1)
        return worker.prompt.replace(text, "TEXT"), [
            t for t in worker.prompt_tokens if t in specials
        ]

    assert shown("x" + "".join(names)) == shown("harmless")


@pytest.mark.parametrize("family", ["qwen", "no_tools"])
def test_every_byte_has_its_token(scripted, family):
    spellings = map(scripted(family).vocabulary.spelling, range(256))
    assert sorted(spellings) == [bytes([byte]) for byte in range(256)]


def test_parts_are_joined_and_a_developer_is_the_system(qwen):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b", "cache_control": {}}]
    qwen.chat(messages=[{"role": "developer", "content": parts}])
    assert qwen.prompt.startswith("<|im_start|>system\nab<|im_end|>")


def test_a_sentencepiece_space_starts_a_completion_but_not_an_answer(scripted):
    worker = scripted("no_tools").says(" the end")
    assert (worker.chat()["content"], worker.complete()["text"]) == ("the end", " the end")
    assert worker.says([b"  a"]).chat()["content"] == " a"


def test_an_answer_can_be_continued(scripted):
    worker, begun = scripted("always_thinks"), {"role": "assistant", "content": "It is"}
    answer = worker.says(" so").chat(messages=[*HELLO, begun], continue_final_message=True)
    assert (answer["content"], worker.prompt[-13:]) == (" so", "</think>It is")


def test_the_template_says_why_it_refuses(scripted):
    result = {"role": "tool", "tool_call_id": "short", "content": ""}
    assert "nine characters" in scripted("mistral").refusal(CHAT, messages=[result])["message"]


@pytest.mark.parametrize(
    ("worker", "expected"),
    [
        (["qwen"], "<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>"),
        (["no_tools", "--fim-suffix-first"], "<s><SUF> b<PRE> a<MID>"),
        (["mistral", "--fim-markers", "[INST],[/INST],[ARGS]"], "<s>[INST]a[/INST]b[ARGS]"),
    ],
)
def test_fill_in_the_middle(scripted, worker, expected):
    worker = scripted(*worker).says("middle")
    assert (worker.complete(prompt="a", suffix="b")["text"], worker.prompt) == ("middle", expected)


def test_fill_in_the_middle_needs_markers(scripted):
    assert scripted("llama").refusal(LEGACY, suffix="b")["param"] == "suffix"


def test_choices_are_numbered_by_prompt(qwen):
    for prompts in (["1", "23"], [qwen.tokens("1"), qwen.tokens("23")]):
        reply = qwen.says("x").both_ways(LEGACY, prompt=prompts, n=2, echo=True)
        assert [choice["text"] for choice in reply["choices"]] == ["1x", "1x", "23x", "23x"]
        assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (3, 8)
