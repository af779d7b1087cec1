import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

from tests.support import EMBEDDING_MODEL
from tests.worker.media.models import EXACT, MINILM, RERANKER, SIZES, save_random

EMBED, RERANK = "/v1/embeddings", "/v1/rerank"
TEXTS = [
    "A cat sits on the mat.",
    "a",
    "Zwölf Boxkämpfer jagen Viktor 东京 🙂",
    "Berlin has a population of three and a half million people.",
    "The tokenizer's file would cut this text short, though the model takes it. " * 12,
]
QUERY = "How many people live in Berlin?"


def vectors(client, texts, **fields):
    reply = client.openai().embeddings.create(
        model="chat", input=texts, encoding_format="float", **fields
    )
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return np.array([item.embedding for item in reply.data], np.float32)


def scores(client, **fields):
    results = client.json(RERANK, **{"query": QUERY, "documents": TEXTS} | fields)["results"]
    return [result["relevance_score"] for result in sorted(results, key=lambda r: r["index"])]


def token_ids(client, text):
    return client.json("/tokenize", prompt=text)["tokens"]


@pytest.fixture(scope="module")
def expected():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModel.from_pretrained(MINILM).requires_grad_(False)
    means = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in TEXTS]
    return torch.nn.functional.normalize(torch.stack(means)).numpy()


@pytest.fixture(scope="module")
def exported(worker, device):
    return worker(EMBEDDING_MODEL, device)


@pytest.fixture(scope="module")
def built(worker, device):
    return worker(f"hf://{MINILM}", device)


@pytest.fixture(scope="module")
def reranker(worker, device):
    return worker(f"hf://{RERANKER}", device)


def test_an_onnx_export_matches_transformers(exported, expected, device):
    tolerance = 2e-4 if device.endswith("cpu") else 2e-3  # CUDA multiplies in TF32
    np.testing.assert_allclose(vectors(exported, TEXTS), expected, atol=tolerance)


def test_safetensors_in_the_default_precision_stay_close(built, expected):
    assert (vectors(built, TEXTS) * expected).sum(axis=1).min() > 0.9985


def test_neighbours_have_no_effect(built, device):
    texts = [f"word {'more ' * (i % 9)}{i}" for i in range(48)]
    alone = np.concatenate([vectors(built, text) for text in texts[:12]])
    with ThreadPoolExecutor(16) as pool:
        at_once = np.concatenate(list(pool.map(lambda text: vectors(built, text), texts)))
    tolerance = 1e-6 if device.endswith("cpu") else 2e-3
    np.testing.assert_allclose(at_once[:12], alone, atol=tolerance)
    np.testing.assert_allclose(vectors(built, texts), at_once, atol=tolerance)


def test_base64_is_the_same_bits(exported):
    data = exported.json(EMBED, input=TEXTS, encoding_format="base64")["data"]
    decoded = [np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in data]
    np.testing.assert_array_equal(decoded, vectors(exported, TEXTS))


def test_dimensions_keep_the_start_at_unit_length(exported):
    start = vectors(exported, TEXTS)[:, :10]
    unit = start / np.linalg.norm(start, axis=1, keepdims=True)
    np.testing.assert_allclose(vectors(exported, TEXTS, dimensions=10), unit, atol=1e-6)


def test_token_lists_are_used_as_given(exported):
    ids = [token_ids(exported, text) for text in TEXTS]
    np.testing.assert_array_equal(vectors(exported, ids), vectors(exported, TEXTS))
    np.testing.assert_array_equal(vectors(exported, ids[0]), vectors(exported, TEXTS[0]))
    count = sum(map(len, ids))
    usage = exported.json(EMBED, input=TEXTS)["usage"]
    assert usage == {"prompt_tokens": count, "total_tokens": count}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": ""}, "input.0"),
        ({"input": []}, "input.0"),
        ({"input": ["a", ""]}, "input.1"),
        ({"input": ["a", [1]]}, "input."),
        ({"input": ["a", "word " * 300]}, "input.1"),
        ({"input": "x" * 10**6}, "input.0"),
        ({"input": [[1], [10**6]]}, "input.1"),
        ({"input": ["a"] * 2049}, "input"),
        ({"input": "a", "dimensions": 385}, "dimensions"),
        ({"input": "a", "dimensions": 0}, "dimensions"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
    ],
)
def test_bad_input_is_refused_by_name(built, fields, param):
    assert built.refusal(EMBED, **fields)["param"].startswith(param)


def test_each_model_offers_only_what_it_does(built, reranker):
    for client, word in ((built, "embedding"), (reranker, "rerank")):
        assert client.http.get("/v1/capabilities").json()["models"][0]["capabilities"] == [word]
        assert client.refusal("/v1/chat/completions")["code"] == "unsupported_capability"
    assert built.refusal(RERANK, query="a", documents=["b"])["code"] == "unsupported_capability"
    assert reranker.refusal(EMBED, input="a")["code"] == "unsupported_capability"


def test_rerank_matches_transformers(reranker):
    tokenizer = transformers.AutoTokenizer.from_pretrained(RERANKER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    pairs = tokenizer([QUERY] * len(TEXTS), TEXTS, padding=True, return_tensors="pt")
    logits = model.requires_grad_(False)(**pairs).logits[:, 0]
    np.testing.assert_allclose(torch.tensor(scores(reranker)).logit(), logits, atol=0.15)
    reply = reranker.json(RERANK, query=QUERY, documents=[{"text": t} for t in TEXTS], top_n=2)
    best, second = reply["results"]
    assert (best["index"], best["document"]) == (3, {"text": TEXTS[3]})
    assert best["relevance_score"] > second["relevance_score"]
    assert reply["usage"]["total_tokens"] == pairs["attention_mask"].sum()


def test_documents_are_cut_only_on_request(reranker):
    long = ["short", "people " * 600]
    assert reranker.refusal(RERANK, query=QUERY, documents=long)["param"] == "documents.1"
    cut = scores(reranker, documents=long, max_tokens_per_doc=3)
    assert cut == pytest.approx(scores(reranker, documents=["short", "people " * 3]), rel=0.02)
    assert len(scores(reranker, documents=long, max_tokens_per_doc=4096)) == 2
    assert reranker.refusal(RERANK, query=long[1], documents=["a"])["param"] == "query"
    assert reranker.refusal(RERANK, query=QUERY, documents=[])["param"] == "documents"


def tiny_xlm_roberta(model_class, folder):
    config = transformers.XLMRobertaConfig(**SIZES, num_labels=1, max_position_embeddings=258)
    return save_random(model_class, config, folder, tokenizer_of=MINILM)


def test_xlm_roberta_with_the_pooling_of_its_own_files(worker, device, tmp_path):
    model = tiny_xlm_roberta(transformers.XLMRobertaModel, tmp_path)
    kinds = {"": "Transformer", "pool": "Pooling"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    (tmp_path / "pool").mkdir()
    (tmp_path / "pool/config.json").write_text('{"pooling_mode_cls_token": true}')
    client = worker(tmp_path, device, EXACT)
    firsts = [model(torch.tensor([token_ids(client, text)]))[0][0, 0] for text in TEXTS]
    np.testing.assert_allclose(vectors(client, TEXTS), torch.stack(firsts), atol=2e-3)
    assert len(vectors(client, [5] * 256)) == 1
    assert client.refusal(EMBED, input=[5] * 257)["code"] == "context_length_exceeded"


def test_xlm_roberta_reranks(worker, device, tmp_path):
    model = tiny_xlm_roberta(transformers.XLMRobertaForSequenceClassification, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    logits = [model(**tokenizer(QUERY, text, return_tensors="pt")).logits[0, 0] for text in TEXTS]
    given = scores(worker(tmp_path, device, EXACT))
    np.testing.assert_allclose(given, torch.stack(logits).sigmoid(), atol=1e-3)
