"""What each feature of generation costs at 8 streams, beside plain sampling in the same round."""

import argparse
import functools
import statistics

from benchmarks.worker.load import chat, fill_cache, timed
from benchmarks.worker.servers import worker
from tests.support import CHAT_MODEL

_ENTRY = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "year": {"type": "integer"}},
    "required": ["name", "year"],
    "additionalProperties": False,
}
_SCHEMA = {"type": "array", "items": _ENTRY, "minItems": 200}  # never ends before max_tokens
FEATURES: dict[str, dict[str, object]] = {
    "top_k": {"top_k": 40},
    "min_p": {"min_p": 0.05},
    "top_n_sigma": {"top_n_sigma": 3},
    "penalties": {"repetition_penalty": 1.1, "presence_penalty": 0.3, "frequency_penalty": 0.3},
    "dry": {"dry_multiplier": 0.8},
    "lz": {"lz_penalty": 0.15},
    "no_repeat_ngram": {"no_repeat_ngram_size": 3},
    "bias_and_bad_words": {"logit_bias": {"100": -5, "200": 2}, "bad_words": ["river", "old city"]},
    "stop": {"stop": ["never said", "nor this"]},
    "logprobs": {"logprobs": True, "top_logprobs": 5},
    "json_schema": {
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": _SCHEMA}}
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    args = parser.parse_args()
    # Guessing would help the features that make text repeat itself, and hide their cost.
    with worker(CHAT_MODEL, "--no-speculate") as server:
        timed(fill_cache, server.url, "warm")

        def speed(name: str, number: int) -> float:
            fields = FEATURES.get(name, {})
            case = functools.partial(chat, users=8, max_tokens=args.tokens, **fields)
            return timed(case, server.url, (name, number)).speed

        names = ["plain", *args.features]
        rounds = [{name: speed(name, number) for name in names} for number in range(args.rounds)]
    plain = statistics.median(speeds["plain"] for speeds in rounds)
    for name in names:
        found = statistics.median(speeds[name] for speeds in rounds)
        print(f"{name:20} {found:6.1f} tokens/s {found / plain - 1:+6.1%}")


if __name__ == "__main__":
    main()
