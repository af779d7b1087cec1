"""`POST /v1/generate`."""

from functools import cached_property
from typing import Any

import numpy as np
from aiohttp import web

from inferpool.errors import ApiError
from inferpool_worker.api.generate_request import GenerateRequest, token_generation
from inferpool_worker.api.reply import Reply, respond
from inferpool_worker.api.sessions import refuse_stored_session
from inferpool_worker.api.state import STATE, State
from inferpool_worker.api.wire import event, off_loop, read
from inferpool_worker.arrays import Floats
from inferpool_worker.events import Cause, Delta
from inferpool_worker.media.attached import Source
from inferpool_worker.served import TextModel

_REASONS = {Cause.END: 1, Cause.STOP_TOKEN: 2, Cause.LENGTH: 3, Cause.LOOP: 3, Cause.DEADLINE: 4}

routes = web.RouteTableDef()


def _tensor(rows: list[Floats]) -> dict[str, object]:
    values = np.stack(rows).astype("<f4", copy=False)
    return {"shape": values.shape, "data": values.tobytes()}  # bytes are sent as base64


class GenerateReply(Reply):
    def __init__(self, model: TextModel, body: GenerateRequest, state: State) -> None:
        super().__init__(model, [token_generation(model, body)])
        self._body, self._state = body, state
        self._sums = [0.0] * len(self.results)  # of each sequence's logprobs

    @cached_property
    def _head(self) -> dict[str, int]:
        head, client_id = {"request_id": int(self.id, 16) % 2**53}, self._body.client_id
        return head if client_id is None else head | {"client_id": client_id}

    def _envelope(self, responses: list[dict[str, Any]]) -> object:
        listed = [self._head | response for response in responses]
        return {"responses": listed, "shutdown": self._state.draining}

    def _output(self, shown: Delta, news: Delta) -> dict[str, Any]:
        output = {
            "sequence_index": news.index,
            "is_final": news.finish is not None and not news.interim,
            "token_ids": shown.tokens,
        }
        if self._body.output_config.return_log_probs:
            total = sum((score.logprob for score in news.scores), self._sums[news.index])
            if not news.interim:
                self._sums[news.index] = total
            output |= {"log_probs": [s.logprob for s in shown.scores], "cum_log_prob": total}
        if news.prompt_logits:
            output["context_logits"] = _tensor(news.prompt_logits)
        source = self.generations[0].media
        if news.finish and isinstance(source, Source) and source.states is not None:
            output["encoder_output"] = _tensor(list(source.states))
        if shown.logits:
            output["generation_logits"] = _tensor(shown.logits)
        if news.finish and not news.interim:
            output["finish_reason"] = _REASONS[news.finish.cause]
        return output

    def whole(self) -> object:
        outputs = [self._output(result, result) for result in self.results]
        if not self._body.output_config.exclude_input_from_output:
            for output in outputs:
                output["token_ids"] = self._body.input_token_ids + output["token_ids"]
        return self._envelope([{"output": output} for output in outputs])

    def events(self, delta: Delta) -> bytes:
        so_far = self._body.return_all_generated_tokens and not delta.interim
        shown = self.results[delta.index] if so_far else delta
        return event(self._envelope([{"output": self._output(shown, delta)}]))

    def failure(self, error: ApiError) -> bytes:
        return event(self._envelope([{"error_msg": error.message}]))


@routes.post("/generate")
@routes.post("/v1/generate")
async def generate(request: web.Request) -> web.StreamResponse:
    body, state = await read(request, GenerateRequest), request.app[STATE]
    model = state.text_model(body.model)
    refuse_stored_session(request)
    reply = await off_loop(request, lambda: GenerateReply(model, body, state))
    return await respond(
        request, reply, stream=body.streaming, timeout=body.timeout, priority=body.priority
    )
