"""`POST /v1/embeddings`."""

import base64
from typing import Annotated, Literal

from aiohttp import web
from pydantic import Field

from inferpool.capabilities import EMBEDDING
from inferpool_worker import metrics
from inferpool_worker.api.fields import Labels, Texts, each_text
from inferpool_worker.api.state import STATE
from inferpool_worker.api.wire import json_response, off_loop, read
from inferpool_worker.arrays import Floats
from inferpool_worker.encoders.pooling import unit_length
from inferpool_worker.encoders.text_encoder import MOST_CHARACTERS_PER_TOKEN, Text, TextEncoder
from inferpool_worker.schema import invalid
from inferpool_worker.text.vocabulary import encode_all

_QUICK_TO_SEND = 16  # vectors

routes = web.RouteTableDef()


class EmbeddingRequest(Labels):
    model: str
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None


def _tokenised(body: EmbeddingRequest, embedder: TextEncoder) -> list[Text]:
    texts = []
    too_long = f"is above the model's limit of {embedder.longest} tokens"
    for index, text in enumerate(each_text(body.input, "input")):
        param = f"input.{index}"
        if len(text) > embedder.longest * MOST_CHARACTERS_PER_TOKEN:
            raise invalid(param, too_long, "context_length_exceeded")
        tokens = encode_all(embedder.tokenizer, [text], True)[0] if isinstance(text, str) else text
        if not (text and tokens):
            raise invalid(param, "is empty")
        if len(tokens) > embedder.longest:
            raise invalid(param, f"{too_long}: it has {len(tokens)}", "context_length_exceeded")
        if not isinstance(text, str) and max(tokens) >= embedder.vocabulary_size:
            raise invalid(param, f"the token id {max(tokens)} is outside the vocabulary")
        texts.append(Text(tokens))
    return texts


def _reply(body: EmbeddingRequest, vectors: Floats, tokens: int) -> web.Response:
    if body.dimensions:
        vectors = unit_length(vectors[:, : body.dimensions])
    as_floats = body.encoding_format == "float"
    encoded = (
        row.tolist() if as_floats else base64.b64encode(row.astype("<f4")).decode()
        for row in vectors
    )
    data = [{"object": "embedding", "index": i, "embedding": e} for i, e in enumerate(encoded)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return json_response({"object": "list", "model": body.model, "data": data, "usage": usage})


@routes.post("/v1/embeddings")
async def embeddings(request: web.Request) -> web.Response:
    body = await read(request, EmbeddingRequest)
    embedder = request.app[STATE].text_encoder(body.model, EMBEDDING)
    if (body.dimensions or 0) > embedder.width:
        raise invalid("dimensions", f"is above the model's width of {embedder.width}")
    texts = await off_loop(request, lambda: _tokenised(body, embedder))
    vectors, tokens = await embedder.encode(texts), sum(len(text.ids) for text in texts)
    metrics.PROMPT_TOKENS.inc(tokens)
    many = len(texts) > _QUICK_TO_SEND
    return await off_loop(request, lambda: _reply(body, vectors, tokens), slow=many)
