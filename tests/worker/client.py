"""A plain HTTP client that holds every streamed answer against the unstreamed one."""

import json

import anthropic
import httpx
import openai

CHAT, LEGACY, TOKENS = "/v1/chat/completions", "/v1/completions", "/v1/generate"
MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
HELLO = [{"role": "user", "content": "Hello"}]
_LEAST = {
    CHAT: {"messages": HELLO, "temperature": 0},
    LEGACY: {"prompt": "Hello", "temperature": 0},
    MESSAGES: {"messages": HELLO, "max_tokens": 200, "temperature": 0},
    RESPONSES: {"input": "Hello", "temperature": 0},
    TOKENS: {"input_token_ids": [70, 71], "max_tokens": 20, "sampling_config": {"temperature": 0}},
}


class Client:
    """Fills in the least that a route needs, with greedy sampling. The model's name is `chat`."""

    def __init__(self, url):
        self.url, self.http = url, httpx.Client(base_url=url, timeout=120)

    def body(self, route, **fields):
        return {"model": "chat", **_LEAST.get(route, {}), **fields}

    def post(self, route, session=None, **fields):
        headers = {"X-Session-Id": session} if session else {}
        return self.http.post(route, json=self.body(route, **fields), headers=headers)

    def json(self, route, **fields):
        response = self.post(route, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, route, status=400, **fields):
        response = self.post(route, **fields)
        assert response.status_code == status, response.text
        return response.json()["error"]

    def events(self, route, **fields):
        response = self.post(
            route, **{"streaming" if route == TOKENS else "stream": True}, **fields
        )
        assert response.headers["Content-Type"] == "text/event-stream", response.text[:500]
        data = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
        return [item if item == "[DONE]" else json.loads(item) for item in data]

    def both_ways(self, route, **fields):
        """The unstreamed reply, once the streamed one has proved to be the same."""
        whole = self.json(route, **fields)
        *chunks, last, done = self.events(route, stream_options={"include_usage": True}, **fields)
        assert (last["choices"], done) == ([], "[DONE]")
        assert _counts(last["usage"]) == _counts(whole["usage"])
        for choice in whole["choices"]:
            parts = [
                c for chunk in chunks for c in chunk["choices"] if c["index"] == choice["index"]
            ]
            assert [bool(part["finish_reason"]) for part in parts[::-1]] == [True] + [False] * (
                len(parts) - 1
            )
            assert _joined(parts) == _joined([choice])
        return whole

    def chat(self, **fields):
        """The first choice and its message as one mapping, with the usage."""
        reply = self.both_ways(CHAT, **fields)
        return reply["choices"][0] | reply["choices"][0]["message"] | {"usage": reply["usage"]}

    def complete(self, **fields):
        reply = self.both_ways(LEGACY, **fields)
        return reply["choices"][0] | {"usage": reply["usage"]}

    def openai(self, strict=True):
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="-",
            max_retries=0,
            _strict_response_validation=strict,
        )

    def anthropic(self):
        return anthropic.Anthropic(
            base_url=self.url, api_key="-", max_retries=0, _strict_response_validation=True
        )


def calls_of(message):
    functions = (call["function"] for call in message.get("tool_calls", []))
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def _counts(usage):
    reasoning = usage["completion_tokens_details"]["reasoning_tokens"]
    return usage["prompt_tokens"], usage["completion_tokens"], reasoning


def _joined(parts):
    """All that the parts of a choice say, but for random ids and the last digits of logprobs."""
    texts = dict.fromkeys(("text", "content", "reasoning", "reasoning_content"), "")
    calls, tokens, offsets = [], [], []
    for part in parts:
        said = part.get("delta") or part.get("message") or part
        for key in texts:
            texts[key] += said.get(key) or ""
        for call in said.get("tool_calls", []):
            if "id" in call:
                calls.append([call["function"]["name"], ""])
            assert call.get("index", len(calls) - 1) == len(calls) - 1
            calls[-1][1] += call["function"]["arguments"]
        scores = part["logprobs"] or {}
        tokens += scores.get("tokens", []) + [entry["bytes"] for entry in scores.get("content", [])]
        offsets += scores.get("text_offset", [])
    return texts, calls, tokens, offsets, parts[-1]["finish_reason"], parts[-1]["stop_reason"]
