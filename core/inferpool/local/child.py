"""A supervised `inferpool` process."""

import asyncio
import contextlib
import sys
import time
from asyncio.subprocess import PIPE, STDOUT, Process

from inferpool.errors import ExitCode, StartupError

_LONGEST_PAUSE_SECONDS = 10


class Child:
    def __init__(self, label: str, arguments: list[str]) -> None:
        self.label, self._arguments = label, arguments
        self._process: Process | None = None
        self._stopping = False

    async def supervise(self, all_started: asyncio.Event) -> None:
        """Keep it running. Until all have started once, an exit is an error instead."""
        pause = 0.0
        while not self._stopping:
            started = time.monotonic()
            code, reason = await self._run()
            if self._stopping:
                return
            if not all_started.is_set():
                known = ExitCode(code) if code in list(ExitCode) else ExitCode.BAD_CONFIGURATION
                raise StartupError(f"{self.label}: {reason}", known)
            lasted = time.monotonic() - started > _LONGEST_PAUSE_SECONDS
            pause = 0.25 if lasted else min(2 * pause + 0.25, _LONGEST_PAUSE_SECONDS)
            self._say(f"{reason}; starting it again")
            await asyncio.sleep(pause)

    async def _run(self) -> tuple[int, str]:
        # In a session of its own, so that Ctrl-C reaches only the parent, which stops all in order.
        self._process = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "inferpool", "--supervised", *self._arguments),
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            start_new_session=True,
            limit=2**24,
        )
        assert process.stdout is not None
        if self._stopping:
            self.kill()
        reason = None
        async for raw in process.stdout:
            line = raw.decode(errors="replace").rstrip()
            if reason:  # more followed, so it was not the last word
                self._say(f"error: {reason}")
            reason = line.removeprefix("error: ") if line.startswith("error: ") else None
            if not reason:
                self._say(line)
        code = await process.wait()
        ended = f"was killed by signal {-code}" if code < 0 else f"exited with the code {code}"
        return code, reason or ended

    def _say(self, text: str) -> None:
        print(f"[{self.label}] {text}", file=sys.stderr, flush=True)

    async def stop(self) -> None:
        """Let it finish its requests."""
        self._stopping = True
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.terminate()
            await self._process.wait()

    def kill(self) -> None:
        self._stopping = True
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
