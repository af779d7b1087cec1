"""`POST /tokenize` and `POST /detokenize`."""

from collections.abc import Mapping

from aiohttp import web
from tokenizers import Tokenizer

from inferpool_worker.api.chat_media import MediaReader
from inferpool_worker.api.chat_prompt import chat_prompt, plain_messages
from inferpool_worker.api.chat_request import ChatMessage, Conversation
from inferpool_worker.api.state import STATE
from inferpool_worker.api.thinking import thinking_switch
from inferpool_worker.api.wire import json_response, off_loop, read
from inferpool_worker.media.sight import Sight
from inferpool_worker.sampling.fields import TokenId
from inferpool_worker.schema import Body, Many, invalid
from inferpool_worker.served import Served
from inferpool_worker.text.vocabulary import encode_all

_LONGEST_PROMPT = 4 * 2**20  # characters

routes = web.RouteTableDef()


class TokenizeRequest(Conversation):
    model: str | None = None
    prompt: str | None = None
    add_special_tokens: bool = True  # to `prompt`; a chat template writes its own
    messages: Many[ChatMessage] = []
    add_generation_prompt: bool = True
    return_token_strs: bool = False


class DetokenizeRequest(Body):
    model: str | None = None
    tokens: Many[TokenId]


def _tokenizer(served: Served) -> Tokenizer:
    if served.tokenizer is None:
        raise invalid("model", "has no tokenizer", "unsupported_capability")
    return served.tokenizer


def _tokens(served: Served, body: TokenizeRequest, sights: Mapping[str, Sight]) -> list[int]:
    if (body.prompt is None) == (not body.messages):
        raise invalid("prompt", "give either it or messages")
    model = served.text
    if body.prompt is not None:
        if len(body.prompt) > _LONGEST_PROMPT:
            raise invalid("prompt", f"is above the limit of {_LONGEST_PROMPT} characters")
        if model is None:
            return encode_all(_tokenizer(served), [body.prompt], body.add_special_tokens)[0]
        encode = model.markup.vocabulary.encode
        return encode(body.prompt, add_special_tokens=body.add_special_tokens).tolist()
    if model is None:
        raise invalid("messages", "the model has no chat template")
    messages, switch = plain_messages(body.messages), thinking_switch(body, model.markup.reasoning)
    opens = body.add_generation_prompt
    return chat_prompt(
        model, body, messages, switch, sights, add_generation_prompt=opens
    ).tokens.tolist()


@routes.post("/tokenize")
async def tokenize(request: web.Request) -> web.Response:
    body = await read(request, TokenizeRequest)
    served = request.app[STATE].require(body.model)
    media = MediaReader(request)
    body.messages = await media.messages(body)
    tokens = await off_loop(request, lambda: _tokens(served, body, media.sights))
    result = {"count": len(tokens), "max_model_len": served.context, "tokens": tokens}
    if body.return_token_strs:
        result["token_strs"] = list(map(_tokenizer(served).id_to_token, tokens))
    return json_response(result)


@routes.post("/detokenize")
async def detokenize(request: web.Request) -> web.Response:
    body = await read(request, DetokenizeRequest)
    served = request.app[STATE].require(body.model)
    decode = _tokenizer(served).decode
    if (highest := max(body.tokens, default=0)) >= served.vocabulary_size:
        raise invalid("tokens", f"the token id {highest} is outside the vocabulary")
    text = await off_loop(request, lambda: decode(body.tokens, skip_special_tokens=False))
    return json_response({"prompt": text})
