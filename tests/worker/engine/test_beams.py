"""Beam search against transformers."""

import itertools

import pytest
import torch

from tests.worker.tiny import prompt_of, together

CASES = [
    {"num_beams": width, "length_penalty": penalty, "early_stopping": stopping}
    for width, penalty, stopping in itertools.product(
        (2, 5), (0.0, 1.0, 2.0), (False, True, "never")
    )
] + [
    {"num_beams": 3, "length_penalty": 1.0, "early_stopping": False, **more}
    for more in ({"repetition_penalty": 1.5}, {"no_repeat_ngram_size": 1})
]


def searched_by_transformers(reference, prompt, end, config):
    found = reference.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        max_new_tokens=20,
        do_sample=False,
        num_return_sequences=config["num_beams"],
        eos_token_id=end,
        pad_token_id=end,
        **config,
    )
    rows = [row[len(prompt) :] for row in found.tolist()]
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


@pytest.mark.parametrize("flags", [(), ("--kv-cache-mib", 1)], ids=["roomy", "preempted"])
def test_concurrent_searches_match(flags, start, reference):
    with start(*flags) as worker:
        jobs = []
        for seed, config in enumerate(CASES):
            prompt = prompt_of(30 + seed, seed)
            # A likely token stands in for EOS, so that some beams end early.
            jobs.append((prompt, worker.continuation(prompt, 6, beam_width=3)[-1], config))

        def search(job):
            outputs = worker.outputs(job[0], 20, end_id=job[1], sampling_config=job[2])
            return [output["token_ids"] for output in outputs]

        found = together(search, jobs)
    assert found == [searched_by_transformers(reference, *job) for job in jobs]
    assert any(len(beam) < 20 for beams in found for beam in beams)
