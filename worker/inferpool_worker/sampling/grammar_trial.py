"""Compiles a grammar in a process of its own, to see whether the worker would survive it.

llguidance's limits leave gaps: a long chain of `$ref` overflows its stack, and a few patterns
together can take it any amount of time and memory. Run as a script, this file is that process.
"""

import resource
import subprocess
import sys
import threading
from contextlib import suppress

import llguidance

# Above the library's own, which stop short of 512 tools, or of 1,000 optional properties.
LIMITS = llguidance.LLParserLimits(
    initial_lexer_fuel=8_000_000,
    step_lexer_fuel=2_000_000,
    max_items_in_row=10_000,
    verbose_errors=False,
)
CPU_SECONDS, MEMORY_MIB = 2, 256
# Less than any thread of the worker has.
_STACK_BYTES = 1 << 20
_AT_ONCE = threading.Semaphore(2)


def survives(lark: str) -> bool:
    command, quiet = [sys.executable, "-P", __file__], subprocess.DEVNULL
    with _AT_ONCE:
        return not subprocess.run(command, input=lark.encode(), stderr=quiet).returncode


def _compile_within_limits() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_MIB << 20,) * 2)
    threading.stack_size(_STACK_BYTES)
    lark = sys.stdin.buffer.read().decode()
    validate = llguidance.LLMatcher.validate_grammar
    threading.Thread(target=lambda: validate(lark, limits=LIMITS)).start()


if __name__ == "__main__":
    _compile_within_limits()
