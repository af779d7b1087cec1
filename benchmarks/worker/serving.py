"""Output tokens a second over HTTP, prefill included: our worker, and llama-server if given.

The servers take each case in turn, with new prompts in every round.
"""

import argparse
import random
import statistics
from contextlib import ExitStack

from benchmarks.worker.load import CASES, USUAL_CASES, fill_cache, timed
from benchmarks.worker.servers import LLAMA_SETTINGS, llama_server, metric, worker
from tests.support import CHAT_MODEL, serving


def python_share(url: str, since: tuple[float, float] = (0, 0)) -> tuple[float, float]:
    """Seconds of the steps that were spent outside the model, and all their seconds."""
    steps = metric(url, "step_seconds_sum")
    return steps - metric(url, "model_seconds_total") - since[0], steps - since[1]


def compare(case: str, urls: dict[str, str], worker_url: str, seeds: list[int]) -> float | None:
    """Prints the case's line, and returns our speed over that of the best peer."""
    before = python_share(worker_url)
    rounds = [{name: timed(CASES[case], url, seed) for name, url in urls.items()} for seed in seeds]
    speeds = {name: statistics.median(runs[name].speed for runs in rounds) for name in urls}
    outside, steps = python_share(worker_url, before)
    line = "  ".join(f"{name} {speed:6.1f}" for name, speed in speeds.items())
    ours = speeds.pop("ours")
    ratio = ours / max(speeds.values()) if speeds else None
    verdict = f"  {ratio:.2f}x" if ratio else ""
    print(f"{case:12} {line}{verdict}  (Python: {outside / steps:.1%} of a step)", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CHAT_MODEL)
    parser.add_argument("--llama-server", nargs=2, metavar=("PROGRAM", "GGUF"))
    parser.add_argument("--settings", nargs="+", choices=LLAMA_SETTINGS, default=LLAMA_SETTINGS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=USUAL_CASES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--router", action="store_true", help="call our worker through a router")
    parser.add_argument("--cold", action="store_true", help="let our worker page in as it goes")
    args = parser.parse_args()
    with ExitStack() as stack:
        ours = stack.enter_context(worker(args.model)).url
        urls = {"ours": ours}
        if not args.cold:
            timed(fill_cache, ours, "warm")
        if args.router:
            router = serving("router", "--worker", ours, wait_for="/v1/models/m")
            urls["ours"] = stack.enter_context(router).url
        for setting in args.settings if args.llama_server else ():
            urls[setting] = stack.enter_context(llama_server(*args.llama_server, setting))
        ratios = [
            compare(case, urls, ours, random.sample(range(10**9), args.rounds))
            for case in args.cases
        ]
    if args.llama_server:
        print(f"geometric mean {statistics.geometric_mean(filter(None, ratios)):.2f}x")


if __name__ == "__main__":
    main()
