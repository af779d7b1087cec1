"""How long 8 streams wait when a 4,000-token prompt arrives, and the worker's memory meanwhile."""

import asyncio
import itertools
import sys

import psutil

from benchmarks.worker.load import Run, chat, timed
from benchmarks.worker.servers import worker
from tests.support import CHAT_MODEL


async def long_prompt_among_streams(run: Run) -> None:
    streams = asyncio.create_task(chat(run, 8, 4000))
    await asyncio.sleep(2)
    await chat(run, 1, 1, words=4000)
    streams.cancel()


def main() -> None:
    with worker(sys.argv[1] if sys.argv[1:] else CHAT_MODEL) as server:
        process = psutil.Process(server.process.pid)
        print(f"resident at rest: {process.memory_info().rss >> 20} MiB")
        run = timed(long_prompt_among_streams, server.url, "stall")
        *streams, (sent, *_) = run.times
        # A token that is only a part of a character brings no text, so this errs on the long side.
        gaps = sorted(b - a for times in streams for a, b in itertools.pairwise(times) if a > sent)
        print(f"the prompt took {run.seconds - 2:.1f} s")
        print(f"gaps: median {gaps[len(gaps) // 2]:.3f} s, longest {gaps[-1]:.3f} s")
        print(f"resident afterwards: {process.memory_info().rss >> 20} MiB")


if __name__ == "__main__":
    main()
