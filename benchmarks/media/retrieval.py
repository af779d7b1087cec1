"""Embeddings and rerank against sentence-transformers."""

import base64
from typing import Any

import numpy as np
from harness import compare, post, sentences, worker
from sentence_transformers import CrossEncoder, SentenceTransformer

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "What happens when an exception is raised in a generator?"
SHORT = sentences()[:512]
LONG = [" ".join(SHORT[i : i + 12])[:900] for i in range(0, 512, 8)]


def embed(url: str, peer: SentenceTransformer, case: str, texts: list[str], callers: int) -> None:
    inputs: list[Any] = texts if callers > 1 else [texts]
    bodies = [{"input": given, "encoding_format": "base64"} for given in inputs]
    sides = {"batched": lambda _: peer.encode(texts)}
    if callers > 1:
        sides["one_by_one"] = lambda _: [peer.encode(text) for text in texts]
    replies, expected, *_ = compare(
        case, len(texts), "texts/s", ours=lambda _: post(url, bodies, callers), **sides
    )
    data = [base64.b64decode(item["embedding"]) for reply in replies for item in reply["data"]]
    cosines = (np.frombuffer(b"".join(data), "<f4").reshape(len(texts), -1) * expected).sum(axis=1)
    print(f"  cosine: mean {cosines.mean():.4f}, worst {cosines.min():.4f}")


def rerank(url: str, peer: CrossEncoder, case: str, texts: list[str], callers: int) -> None:
    groups = [[text] for text in texts] if callers > 1 else [texts]
    bodies, pairs = [{"query": QUERY, "documents": g} for g in groups], [(QUERY, t) for t in texts]
    sides = {"batched": lambda _: peer.predict(pairs)}
    if callers > 1:
        sides["one_by_one"] = lambda _: [peer.predict([pair]) for pair in pairs]
    replies, expected, *_ = compare(
        case, len(texts), "texts/s", ours=lambda _: post(url, bodies, callers), **sides
    )
    results = [r for reply in replies for r in sorted(reply["results"], key=lambda r: r["index"])]
    scores = np.array([result["relevance_score"] for result in results])
    errors = np.abs(np.log(scores / (1 - scores)) - expected)
    shared = len(set(np.argsort(-scores)[:10]) & set(np.argsort(-expected)[:10]))
    print(f"  logit error: mean {errors.mean():.3f}, worst {errors.max():.3f}; top 10: {shared}")


if __name__ == "__main__":
    for model, route, run, library in (
        (EMBEDDER, "embeddings", embed, SentenceTransformer),
        (RERANKER, "rerank", rerank, CrossEncoder),
    ):
        with worker(model) as address:
            peer = library(model, device="cpu")
            for name, *case in (("short", SHORT, 1), ("long", LONG, 1), ("64 callers", SHORT, 64)):
                run(f"{address}/v1/{route}", peer, f"{route}, {name}", *case)
