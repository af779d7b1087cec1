"""`POST /v1/rerank`, in the shape that Cohere and Jina share."""

import secrets
from typing import Annotated

import numpy as np
from aiohttp import web
from pydantic import Field
from tokenizers import Encoding

from inferpool.capabilities import RERANK
from inferpool_worker import metrics
from inferpool_worker.api.fields import MOST_TEXTS, Labels
from inferpool_worker.api.state import STATE
from inferpool_worker.api.wire import json_response, off_loop, read
from inferpool_worker.encoders.text_encoder import MOST_CHARACTERS_PER_TOKEN, Text, TextEncoder
from inferpool_worker.schema import Body, Many, invalid

routes = web.RouteTableDef()


class Document(Body):
    text: str


class RerankRequest(Labels):
    model: str
    query: str = Field(min_length=1)
    documents: Many[str | Document] = Field(min_length=1, max_length=MOST_TEXTS)
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool = True
    # With it, documents are cut to this, and further if the model needs; without it, never.
    max_tokens_per_doc: Annotated[int, Field(ge=1)] | None = None


def _pairs(body: RerankRequest, documents: list[str], encoder: TextEncoder) -> list[Text]:
    tokenizer, longest = encoder.tokenizer, encoder.longest

    def tokenised(text: str) -> Encoding:
        start = text[: longest * MOST_CHARACTERS_PER_TOKEN]
        encoding: Encoding = tokenizer.encode_batch_fast([start], add_special_tokens=False)[0]
        return encoding

    query = tokenised(body.query)
    room = longest - len(query) - tokenizer.num_special_tokens_to_add(True)
    if room < 1 or len(body.query) > longest * MOST_CHARACTERS_PER_TOKEN:
        problem = f"leaves no room for a document in the model's limit of {longest} tokens"
        raise invalid("query", problem, "context_length_exceeded")
    pairs = []
    for index, text in enumerate(documents):
        document = tokenised(text)
        if body.max_tokens_per_doc:
            document.truncate(min(body.max_tokens_per_doc, room))
        elif len(document) > room or len(text) > longest * MOST_CHARACTERS_PER_TOKEN:
            problem = f"is above the {room} tokens that fit; set max_tokens_per_doc to have it cut"
            raise invalid(f"documents.{index}", problem, "context_length_exceeded")
        pair = tokenizer.post_process(query, document)
        pairs.append(Text(pair.ids, pair.type_ids))
    return pairs


@routes.post("/v1/rerank")
async def rerank(request: web.Request) -> web.Response:
    body = await read(request, RerankRequest)
    encoder = request.app[STATE].text_encoder(body.model, RERANK)
    documents = [given if isinstance(given, str) else given.text for given in body.documents]
    pairs = await off_loop(request, lambda: _pairs(body, documents, encoder))
    logits = (await encoder.encode(pairs))[:, 0].astype(np.float64)
    scores = np.exp(-np.logaddexp(0, -logits)).tolist()
    results = [
        {"index": index, "relevance_score": scores[index]}
        | ({"document": {"text": documents[index]}} if body.return_documents else {})
        for index in np.argsort(-logits, kind="stable")[: body.top_n].tolist()
    ]
    tokens = sum(len(pair.ids) for pair in pairs)
    metrics.PROMPT_TOKENS.inc(tokens)
    head = {"id": f"rerank-{secrets.token_hex(12)}", "model": body.model}
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return json_response(head | {"results": results, "usage": usage})
