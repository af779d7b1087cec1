"""Encoder-decoder models that read text: T5 on real weights, the others on random ones."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from tests.worker.api.test_resumption import resumes_halfway
from tests.worker.client import CHAT, LEGACY, TOKENS
from tests.worker.media.files import asking, tensor
from tests.worker.media.models import EXACT, SEQ2SEQ_SIZES, T5, save_random

TEXTS = [
    "translate English to German: The house is wonderful and the garden is small.",
    "translate English to French: Good morning!",
    "translate English to German: " + "We met at the station, and then we walked home. " * 3,
    "summarize: " + "The keeper lit the lamp of the old lighthouse, and ships passed safely. " * 12,
]
WORDS = [
    "<s>",
    "<pad>",
    "</s>",
    "<unk>",
    *(f"▁{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"),
]
LANGUAGES = ["eng_Latn", "deu_Latn", "fra_Latn"]


@pytest.fixture(scope="module")
def reference():
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.T5ForConditionalGeneration.from_pretrained(T5)

    def generate(text, **options):
        ids = model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=40, **options)
        return tokenizer.decode(
            ids[0], skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    return generate


@pytest.fixture(scope="module")
def t5(worker, device):
    return worker(f"hf://{T5}", device, EXACT, "--max-concurrency=6")


def said(client, text, **fields):
    reply = client.json(CHAT, messages=asking(text), **{"max_tokens": 40} | fields)
    return reply["choices"][0]["message"]["content"]


def test_greedy_and_beams_in_one_batch_match_transformers(t5, reference):
    cases = [(text, beams) for beams in (1, 3) for text in TEXTS]
    with ThreadPoolExecutor(len(cases)) as pool:
        answers = list(pool.map(lambda case: said(t5, case[0], num_beams=case[1]), cases))
    assert answers == [reference(text, num_beams=beams) for text, beams in cases]


def test_a_streamed_translation_can_be_resumed(t5):
    resumes_halfway(t5, messages=asking(TEXTS[2]), max_tokens=40)


def test_the_default_precision_translates(worker, device):
    answer = worker(f"hf://{T5}", device).chat(messages=asking(TEXTS[0]))
    assert answer["content"] == "Das Haus ist wunderbar und der Garten ist klein."
    assert (answer["finish_reason"], answer["usage"]["prompt_tokens"]) == ("stop", 16)


def test_every_protocol_translates(t5):
    expected, (task, text) = said(t5, TEXTS[0]), TEXTS[0].split(": ")
    assert t5.complete(prompt=TEXTS[0])["text"] == expected
    both = t5.json(LEGACY, prompt=TEXTS[:2])["choices"]
    assert [choice["text"] for choice in both] == [expected, said(t5, TEXTS[1])]
    messages = [{"role": "system", "content": f"{task}:"}, {"role": "user", "content": text}]
    assert t5.chat(messages=messages)["content"] == expected
    assert t5.json("/v1/messages", messages=asking(TEXTS[0]))["content"][0]["text"] == expected


def test_the_samplers_apply(t5):
    fields = {"messages": asking(TEXTS[2]), "temperature": 1.5, "seed": 1, "n": 3, "max_tokens": 12}
    choices = t5.both_ways(CHAT, **fields)["choices"]
    assert len({choice["message"]["content"] for choice in choices}) == 3
    assert said(t5, TEXTS[0], stop=" und") == "Das Haus ist wunderbar"
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": [1, 22]}}}
    assert json.loads(said(t5, TEXTS[0], response_format=schema)) in (1, 22)


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        (CHAT, {"tgt_lang": "deu_Latn"}, "tgt_lang"),
        (CHAT, {"messages": asking("word " * 600)}, "messages"),
        (CHAT, {"messages": asking("")}, "messages"),
        (LEGACY, {"echo": True}, "echo"),
        (TOKENS, {}, "encoder_input_token_ids"),
        (TOKENS, {"encoder_input_token_ids": [10**6]}, "encoder_input_token_ids"),
        (TOKENS, {"encoder_input_features": "AAAAAA=="}, "encoder_input_features"),
        (
            TOKENS,
            {"encoder_input_token_ids": [5], "encoder_output_length": 2},
            "encoder_output_length",
        ),
    ],
)
def test_what_does_not_apply_is_refused(t5, route, fields, param):
    assert t5.refusal(route, **fields)["param"] == param


def assert_same_tensors(client, model, source, start):
    wanted = {"return_context_logits": True, "return_encoder_output": True}
    fields = {"encoder_input_token_ids": source, "encoder_output_length": len(source)}
    reply = client.json(TOKENS, input_token_ids=start, max_tokens=1, output_config=wanted, **fields)
    output = reply["responses"][0]["output"]
    expected = model(input_ids=torch.tensor([source]), decoder_input_ids=torch.tensor([start]))
    states = expected.encoder_last_hidden_state[0]
    np.testing.assert_allclose(tensor(output["encoder_output"]), states, atol=5e-3)
    np.testing.assert_allclose(tensor(output["context_logits"]), expected.logits[0], atol=5e-3)


def test_gated_t5_at_every_distance(worker, device, tmp_path):
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 2, "num_layers": 2}
    config = transformers.T5Config(
        **sizes, num_decoder_layers=3, feed_forward_proj="gated-gelu", tie_word_embeddings=False
    )
    model = save_random(transformers.T5ForConditionalGeneration, config, tmp_path, T5, spread=0.1)
    client = worker(tmp_path, device, EXACT)
    assert_same_tensors(client, model, list(range(5, 156)), [0, *range(200, 470)])


@pytest.fixture(scope="module")
def nllb(worker, device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nllb")
    config = transformers.M2M100Config(**SEQ2SEQ_SIZES, vocab_size=len(WORDS + LANGUAGES))
    model = save_random(transformers.M2M100ForConditionalGeneration, config, folder, spread=0.3)
    pieces = tokenizers.models.Unigram([(word, -1.0) for word in WORDS], unk_id=3)
    tokenizer = tokenizers.Tokenizer(pieces)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens(WORDS[:4] + LANGUAGES)
    tokenizer.save(str(folder / "tokenizer.json"))
    defaults = '--defaults={"sourceLanguage": "eng_Latn"}'
    return worker(folder, device, EXACT, defaults), model, tokenizer


def test_m2m100_matches_transformers(nllb):
    client, model, _ = nllb
    assert_same_tensors(client, model, [30, 7, 9, 11, 5, 2], [2, 31, *range(4, 28)])


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize(("source", "target"), [(None, "deu_Latn"), ("deu_Latn", "fra_Latn")])
def test_languages_mark_the_source_and_start_the_answer(nllb, source, target, beams):
    client, model, tokenizer = nllb
    ids = tokenizer.encode(f"{source or 'eng_Latn'}c a t</s>").ids
    options = {"num_beams": beams, "no_repeat_ngram_size": 2}
    first = tokenizer.token_to_id(target)
    (expected,) = model.generate(
        torch.tensor([ids]),
        forced_bos_token_id=first,
        max_new_tokens=20,
        bad_words_ids=[[1]],
        **options,
    )
    options["bad_words"] = [[1]]  # transformers gives a generated padding token no position
    answer = said(client, "c a t", src_lang=source, tgt_lang=target, max_tokens=20, **options)
    assert answer == tokenizer.decode(expected.tolist()) != ""


def test_languages_must_be_known(nllb):
    client = nllb[0]
    assert client.refusal(CHAT)["param"] == "tgt_lang"
    assert client.refusal(CHAT, src_lang="xx", tgt_lang="deu_Latn")["param"] == "src_lang"
