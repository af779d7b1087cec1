"""The official SDKs, with strict validation of every reply, and LangChain. All through a router."""

import anthropic
import openai
import pydantic
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from tests.support import serving
from tests.worker.client import CHAT, HELLO, Client
from tests.worker.samples import CITY, TOOLS, tagged

CALLING = f"<think>Hm.</think>Wait.{tagged('weather', {'city': '東京'})}\n{tagged('time', {})}"


class City(pydantic.BaseModel):
    city: str


@pytest.fixture(scope="module")
def routed(scripted):
    with serving("router", "--worker", scripted("qwen").url, wait_for="/v1/models/chat") as router:
        yield Client(router.url)


def test_openai_chat_with_a_real_model(smol):
    completions = smol.openai().chat.completions
    fields = {"model": "chat", "temperature": 0, "logprobs": True, "top_logprobs": 2}
    fields["messages"] = [{"role": "user", "content": "What is the capital of France?"}]
    whole = completions.create(**fields, max_completion_tokens=9)
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = completions.create(**fields, max_tokens=9, stream=True, stream_options=options)
    assert "Paris" in whole.choices[0].message.content
    assert (
        "".join(c.choices[0].delta.content or "" for c in chunks)
        == whole.choices[0].message.content
    )
    assert (chunks[0].choices[0].delta.role, chunks[0].usage.completion_tokens) == ("assistant", 1)
    assert last.usage.total_tokens == whole.usage.total_tokens


def test_openai_completions_with_a_real_model(smol):
    fields = {"model": "chat", "prompt": "こんにちは😀😀", "temperature": 0, "max_tokens": 6}
    whole = smol.openai().completions.create(**fields, logprobs=2)
    # The SDK's type has no room for the null finish_reason of a chunk.
    chunks = smol.openai(strict=False).completions.create(**fields, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text


def test_a_real_model_calls_a_tool_that_its_template_does_not_know(smol):
    answer = smol.json(CHAT, tools=TOOLS[:1], tool_choice="required", parallel_tool_calls=False)
    City.model_validate_json(
        answer["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]
    )


def test_openai_chat_round_trip(qwen, routed):
    completions, fields = routed.openai().chat.completions, {"model": "chat", "temperature": 0}
    qwen.says(CALLING)
    whole = completions.create(**fields, messages=HELLO, tools=TOOLS).choices[0].message
    with completions.stream(**fields, messages=HELLO, tools=TOOLS) as stream:
        streamed = stream.get_final_completion().choices[0].message
    qwen.says("Cold")
    for message in (whole, streamed, streamed.model_dump()):
        result = {"role": "tool", "tool_call_id": whole.tool_calls[0].id, "content": "Sleet"}
        completions.create(**fields, messages=[*HELLO, message, result])
        assert (
            '</think>Wait.<tool_call>{"name": "weather", "arguments": {"city": "東京"}}'
            in qwen.prompt
        )


def test_responses_round_trip(qwen, routed):
    responses, tools = (
        routed.openai().responses,
        [{"type": "function", **t["function"]} for t in TOOLS],
    )
    fields = {"model": "chat", "temperature": 0, "tools": tools, "instructions": "Be brief"}
    qwen.says(CALLING)
    whole = responses.create(**fields, input=HELLO, top_logprobs=1)
    with responses.stream(**fields, input=HELLO, top_logprobs=1) as stream:
        numbers = [event.sequence_number for event in stream]
        streamed = stream.get_final_response()
    assert numbers == list(range(len(numbers)))
    qwen.says("Cold")
    for response in (whole, streamed):
        thought, text, call, _ = response.output
        assert (thought.content[0].text, response.output_text) == ("Hm.", "Wait.")
        assert "".join(entry.token for entry in text.content[0].logprobs) == "Wait."
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sleet"}
        reply = responses.create(**fields, input=[*HELLO, *response.output, result])
        assert (reply.output_text, reply.status) == ("Cold", "completed")
        assert all(word in qwen.prompt for word in ("Be brief", "Hm.", "東京", "Sleet"))


def test_responses_format_and_length(qwen, routed):
    responses, fields = (
        routed.openai().responses,
        {"model": "chat", "input": "Hi", "temperature": 0},
    )
    qwen.says("No, sorry", '{"city": "Rome"}')
    assert responses.parse(**fields, text_format=City).output_parsed == City(city="Rome")
    *_, last = responses.create(**fields, max_output_tokens=2, stream=True)
    assert (last.type, last.response.output_text) == ("response.incomplete", "No")


def test_anthropic_round_trip(qwen, routed):
    messages = routed.anthropic().messages
    tools = [{"name": "weather", "input_schema": CITY}, {"name": "time", "input_schema": {}}]
    fields = {"model": "chat", "max_tokens": 200, "tools": tools, "system": "Be brief"}
    fields |= {
        "thinking": {"type": "enabled", "budget_tokens": 99},
        "extra_body": {"temperature": 0},
    }
    qwen.says(CALLING)
    whole = messages.create(**fields, messages=HELLO)
    with messages.stream(**fields, messages=HELLO) as stream:
        streamed = stream.get_final_message()
    assert streamed.usage == whole.usage
    qwen.says("Cold")
    for message in (whole, streamed):
        thought, text, call, _ = message.content
        assert (thought.thinking, text.text, call.input) == ("Hm.", "Wait.", {"city": "東京"})
        assert message.stop_reason == "tool_use"
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sleet"}
        turns = [
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": [result]},
        ]
        assert messages.create(**fields, messages=HELLO + turns).content[0].text == "Cold"
        assert all(word in qwen.prompt for word in ("Be brief", "Hm.", "東京", "Sleet"))


def test_errors_take_each_sdks_own_form(routed):
    fields = {"model": "chat", "messages": HELLO, "max_tokens": 10**6}
    with pytest.raises(openai.BadRequestError) as refused:
        routed.openai().chat.completions.create(**fields)
    assert (refused.value.param, refused.value.code) == ("max_tokens", "context_length_exceeded")
    with pytest.raises(anthropic.BadRequestError) as refused:
        routed.anthropic().messages.create(**fields, timeout=60)
    assert refused.value.body["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("options", [{}, {"streaming": True}, {"use_responses_api": True}])
def test_langchain_round_trip(qwen, routed, options):
    @tool
    def weather(city: str) -> str:
        """What the sky does."""
        return f"Sleet in {city}"

    model = ChatOpenAI(
        model="chat", base_url=f"{routed.url}/v1", api_key="-", temperature=0, **options
    )
    model, history = model.bind_tools([weather]), [HumanMessage("Weather?")]
    qwen.says(tagged("weather", {"city": "Rome"}))
    history.append(asked := model.invoke(history))
    history.append(weather.invoke(asked.tool_calls[0]))
    qwen.says("Cold")
    assert model.invoke(history).text == "Cold"
    assert "Sleet in Rome" in qwen.prompt
