"""`POST /v1/completions`."""

import dataclasses
from typing import Annotated, Any, NamedTuple

from aiohttp import web
from pydantic import Field

from inferpool_worker.api.fields import MOST_TEXTS, Count, OpenAiFields, Texts, each_text
from inferpool_worker.api.openai_reply import OpenAiReply, reasons, token_name
from inferpool_worker.api.prepare import (
    checked_tokens,
    encoded,
    text_generation_of,
    text_length,
    with_text,
)
from inferpool_worker.api.reply import respond
from inferpool_worker.api.sessions import refuse_stored_session, session_id
from inferpool_worker.api.state import STATE
from inferpool_worker.api.structure import ResponseFormat, answer_schema, constrained
from inferpool_worker.api.wire import off_loop, read
from inferpool_worker.arrays import Tokens, as_tokens
from inferpool_worker.events import Delta, Part, Score
from inferpool_worker.generation import Generation
from inferpool_worker.parsing.plan import OutputPlan
from inferpool_worker.parsing.transcript import Utf8Decoder
from inferpool_worker.schema import invalid
from inferpool_worker.served import TextModel

_DEFAULT_MAX_TOKENS = 256

routes = web.RouteTableDef()


class CompletionRequest(OpenAiFields):
    prompt: Texts
    suffix: str | None = None
    echo: bool = False
    logprobs: Annotated[int, Field(ge=0, le=5)] | None = None
    best_of: Count | None = None
    response_format: ResponseFormat | None = None


class _Echo(NamedTuple):
    text: str
    offsets: list[int]  # of the prompt's tokens


class CompletionReply(OpenAiReply):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(
        self, model: TextModel, generations: list[Generation], body: CompletionRequest
    ) -> None:
        super().__init__(model, generations, body)
        self._scored = body.logprobs is not None
        prompts = zip(each_text(body.prompt, "prompt"), generations, strict=True)
        self._echoes = [self._echo(p, g.prompt) if body.echo else _Echo("", []) for p, g in prompts]
        self._to_echo = set(range(len(self.results))) if body.echo else set()

    def _echo(self, prompt: str | list[int], tokens: Tokens) -> _Echo:
        if isinstance(prompt, str):
            return _Echo(prompt, self.vocabulary.offsets(prompt, len(tokens)))
        decoder, texts, offsets = Utf8Decoder("replace"), [], [0]
        for token in tokens:
            texts.append(decoder.decode(self.vocabulary.spelling(token)))
            offsets.append(offsets[-1] + len(texts[-1]))
        return _Echo("".join(texts) + decoder.decode(b"", True), offsets[:-1])

    def choice(self, delta: Delta, *, streamed: bool) -> dict[str, Any] | None:
        prompt_index = delta.index // self.generations[0].choices
        echo, text = self._echoes[prompt_index], delta.text(Part.CONTENT)
        scores: list[tuple[int, Score | None, int]] = [
            (score.token, score, len(echo.text) + score.offset) for score in delta.scores
        ]
        if delta.index in self._to_echo:
            self._to_echo.remove(delta.index)
            text, prompt = echo.text + text, self.generations[prompt_index].prompt
            scores[:0] = zip(prompt, [None, *delta.prompt_scores], echo.offsets, strict=False)
        if not (text or delta.finish or delta.scores):
            return None
        logprobs = self._logprobs(scores) if self._scored else None
        return {"index": delta.index, "text": text, "logprobs": logprobs, **reasons(delta.finish)}

    def _logprobs(self, scores: list[tuple[int, Score | None, int]]) -> dict[str, object]:
        def likeliest(score: Score) -> dict[str, float]:
            ranked = [*score.alternatives, (score.token, score.logprob)]
            return {token_name(self.vocabulary, token): logprob for token, logprob in ranked}

        return {
            "tokens": [token_name(self.vocabulary, token) for token, _, _ in scores],
            "token_logprobs": [score and score.logprob for _, score, _ in scores],
            "top_logprobs": [score and likeliest(score) for _, score, _ in scores],
            "text_offset": [offset for _, _, offset in scores],
        }


def _prompt_tokens(model: TextModel, prompt: str | list[int], suffix: str | None) -> Tokens:
    if isinstance(prompt, list):
        tokens = checked_tokens(model, prompt, "prompt")
    else:
        bare = suffix is not None or model.source_format is not None
        tokens = encoded(model, prompt, "prompt", add_special_tokens=not bare)
    if suffix is None:
        return tokens
    if model.markup.fim_markers is None:
        raise invalid("suffix", "the model has no fill-in-the-middle tokens")
    prefix_marker, suffix_marker, middle_marker = model.markup.fim_markers
    before = as_tokens([prefix_marker]) + tokens
    after = as_tokens([suffix_marker]) + encoded(model, suffix, "suffix")
    pairs = after + before if model.settings.fim_suffix_first else before + after
    return model.markup.vocabulary.leading + pairs + as_tokens([middle_marker])


def _prepare(model: TextModel, body: CompletionRequest) -> CompletionReply:
    prompts = [
        _prompt_tokens(model, text, body.suffix) for text in each_text(body.prompt, "prompt")
    ]
    length = text_length(body, _DEFAULT_MAX_TOKENS, least=0 if body.echo else 1)
    first = text_generation_of(model, prompts[0], "prompt", length, body)
    if body.best_of not in (None, first.choices):
        raise invalid("best_of", "must equal n; use num_beams to search for the best")
    if first.choices * len(prompts) > MOST_TEXTS:
        raise invalid("n", f"asks for more than {MOST_TEXTS} choices over all the prompts")
    # An encoder-decoder model starts a text of its own.
    fresh = model.source_format is not None and model.markup.vocabulary.adds_leading_space
    plan = OutputPlan(answer_schema=answer_schema(body.response_format), strip_leading_space=fresh)
    first = dataclasses.replace(
        constrained(model, first, plan),
        logprobs=body.logprobs,
        score_prompt=body.echo and body.logprobs is not None,
    )
    generations = [with_text(model, first, prompt, "prompt", length, body) for prompt in prompts]
    return CompletionReply(model, generations, body)


@routes.post("/v1/completions")
async def completions(request: web.Request) -> web.StreamResponse:
    body = await read(request, CompletionRequest)
    model = request.app[STATE].text_model(body.model)
    refuse_stored_session(request)
    if model.markup.fim_markers is None:
        body.suffix = body.suffix or None
    if body.suffix is not None and (body.echo or session_id(request)):
        raise invalid("suffix", "does not go with echo or with a session")
    if body.echo and model.source_format:
        raise invalid("echo", "does not apply to an encoder-decoder model")
    slow = body.response_format is not None
    reply = await off_loop(request, lambda: _prepare(model, body), slow=slow)
    return await respond(request, reply, stream=body.stream, timeout=body.timeout)
