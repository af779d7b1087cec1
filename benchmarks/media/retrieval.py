"""Embeddings and rerank against sentence-transformers, in its default fp32 and in bf16."""

import base64
from functools import partial
from typing import Any

import numpy as np
from harness import compare, post, sentences, worker
from sentence_transformers import CrossEncoder, SentenceTransformer

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "What happens when an exception is raised in a generator?"
SHORT = sentences()[:512]
LONG = [" ".join(SHORT[i : i + 12])[:900] for i in range(0, 512, 8)]
CASES = {"short": (SHORT, 1), "long": (LONG, 1), "64 callers": (SHORT, 64)}


def timed(case: str, ours: Any, peers: dict[str, Any], inputs: list[Any]) -> list[Any]:
    """A peer gets all inputs in one call, however many callers they come from."""
    sides = {name: partial(lambda run, _: run(inputs), run) for name, run in peers.items()}
    return compare(case, len(inputs), "texts/s", ours=ours, **sides)


def embed(url: str, peers: dict[str, Any], case: str, texts: list[str], callers: int) -> None:
    inputs: list[Any] = texts if callers > 1 else [texts]
    bodies = [{"input": given, "encoding_format": "base64"} for given in inputs]
    runs = {name: peer.encode for name, peer in peers.items()}
    replies, expected, rounded = timed(case, lambda _: post(url, bodies, callers), runs, texts)
    data = [base64.b64decode(item["embedding"]) for reply in replies for item in reply["data"]]
    ours = np.frombuffer(b"".join(data), "<f4").reshape(len(texts), -1)
    for name, vectors in {"ours": ours, "bf16": rounded}.items():
        cosines = (vectors * expected).sum(axis=1) / np.linalg.norm(vectors, axis=1)
        print(f"  {name}: cosine to fp32 {cosines.mean():.4f}, worst {cosines.min():.4f}")


def rerank(url: str, peers: dict[str, Any], case: str, texts: list[str], callers: int) -> None:
    groups = [[text] for text in texts] if callers > 1 else [texts]
    bodies, pairs = [{"query": QUERY, "documents": g} for g in groups], [(QUERY, t) for t in texts]
    runs = {name: peer.predict for name, peer in peers.items()}
    replies, expected, rounded = timed(case, lambda _: post(url, bodies, callers), runs, pairs)
    results = [r for reply in replies for r in sorted(reply["results"], key=lambda r: r["index"])]
    scores = np.array([result["relevance_score"] for result in results])
    for name, logits in {"ours": np.log(scores / (1 - scores)), "bf16": rounded}.items():
        errors = np.abs(logits - expected)
        shared = len(set(np.argsort(-logits)[:10]) & set(np.argsort(-expected)[:10]))
        print(
            f"  {name}: logit error {errors.mean():.3f}, worst {errors.max():.3f}; top 10: {shared}"
        )


if __name__ == "__main__":
    for model, route, run, library in (
        (EMBEDDER, "embeddings", embed, SentenceTransformer),
        (RERANKER, "rerank", rerank, CrossEncoder),
    ):
        with worker(model) as address:
            peers = {
                name: library(model, device="cpu", model_kwargs={"dtype": dtype})
                for name, dtype in (("fp32", "float32"), ("bf16", "bfloat16"))
            }
            for name, case in CASES.items():
                run(f"{address}/v1/{route}", peers, f"{route}, {name}", *case)
