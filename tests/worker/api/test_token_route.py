"""`POST /v1/generate`."""

import base64

import numpy as np
import pytest

from tests.worker.client import TOKENS

NEW_ONLY = {"exclude_input_from_output": True}


def outputs(body):
    return [response["output"] for response in body["responses"]]


def generated(worker, **fields):
    [output] = outputs(worker.json(TOKENS, output_config=NEW_ONLY, **fields))
    return output["token_ids"], output["finish_reason"]


def test_the_envelope(qwen):
    body = qwen.says([1, 2]).json(TOKENS, model=None, client_id=2**64 - 1)
    [response] = body["responses"]
    assert (body["shutdown"], response["client_id"]) == (False, 2**64 - 1)
    expected = {"sequence_index": 0, "is_final": True, "finish_reason": 1}
    assert response["output"] == expected | {"token_ids": [70, 71, 1, 2, qwen.eos]}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_tokens": 2}, ([1, 2], 3)),
        ({"end_id": 2}, ([1, 2], 1)),
        ({"stop_words": [[71, 1], [2, 3]]}, ([1, 2, 3], 2)),
        ({"stop_words": [2]}, ([1, 2], 2)),
        ({"bad_words": [[1, 2]], "max_tokens": 2}, ([1, 5], 3)),
        ({"bad_words": [[71, 1]], "max_tokens": 1}, ([6], 3)),
        ({"repetition_detection": {"max_pattern_size": 1, "min_count": 2}}, ([1, 2, 3, 3], 3)),
        (
            {"external_draft_tokens_config": {"tokens": [1, 2, 9]}, "max_tokens": 4},
            ([1, 2, 3, 3], 3),
        ),
    ],
)
def test_fields_take_effect(qwen, fields, expected):
    assert generated(qwen.says([1, 2, 3, 3, 4], [1, 5], [6]), **fields) == expected


def test_embedding_bias_in_each_spelling(qwen):
    bias = np.zeros(qwen.model.logits_width, "<f4")
    bias[9] = 99
    text = base64.b64encode(bias).decode()
    for tensor in (text, list(bias.tobytes()), {"shape": [len(bias)], "data": text}):
        assert generated(qwen, embedding_bias=tensor, max_tokens=2) == ([9, 9], 3)


def test_logits_and_logprobs_agree(qwen):
    wanted = ["return_log_probs", "return_context_logits", "return_generation_logits"]
    fields = {"output_config": dict.fromkeys(wanted, True) | NEW_ONLY}
    [output] = outputs(qwen.says([1, 2], [1, 3]).json(TOKENS, **fields))
    context, logits = (
        np.frombuffer(base64.b64decode(tensor["data"]), "<f4").reshape(tensor["shape"])
        for tensor in (output["context_logits"], output["generation_logits"])
    )
    assert (len(context), context[-1].tolist()) == (2, logits[0].tolist())
    expected = logits[range(3), output["token_ids"]] - np.logaddexp.reduce(logits, axis=1)
    assert output["log_probs"] == pytest.approx(expected, abs=1e-4)
    last = outputs(qwen.events(TOKENS, **fields)[-1])[0]
    assert last["cum_log_prob"] == output["cum_log_prob"] == pytest.approx(sum(output["log_probs"]))


def test_tensors_have_a_cap(scripted):
    worker = scripted("qwen", "--max-tensor-mib", 0)
    error = worker.refusal(TOKENS, output_config={"return_generation_logits": True})
    assert error["param"] == "output_config"


@pytest.mark.parametrize(
    ("everything", "expected"), [(False, [[1], [2], [3]]), (True, [[1], [1, 2], [1, 2, 3]])]
)
def test_a_stream_never_repeats_the_input(qwen, everything, expected):
    events = qwen.says([1, 2, 3]).events(
        TOKENS, max_tokens=3, return_all_generated_tokens=everything
    )
    sent = [outputs(event)[0] for event in events]
    assert [output["token_ids"] for output in sent] == expected
    assert [(o["is_final"], "finish_reason" in o) for o in sent] == [(0, 0), (0, 0), (1, 1)]


def test_beams_all_return_and_send_interim_events_only_on_request(qwen):
    fields = {"sampling_config": {"beam_width": 2}, "max_tokens": 2}
    qwen.says([1, 2], [3, 4])
    for everything, expected in ((False, []), (True, [[1], [3]])):
        events = qwen.events(TOKENS, **fields, return_all_generated_tokens=everything)
        assert [outputs(event)[0]["token_ids"] for event in events] == [*expected, [1, 2], [3, 4]]
