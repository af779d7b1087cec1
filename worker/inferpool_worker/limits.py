"""The CPUs and memory that this process may use: the container's, where it has limits."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")


def _numbers(root: Path, *files: str) -> Iterator[int]:
    """The positive numbers in those of the files that exist. `max` and -1 mean no limit."""
    for name in files:
        if (root / name).exists():
            yield from (int(word) for word in (root / name).read_text().split() if word.isdigit())


def cpu_count(root: Path = CGROUPS) -> int:
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    match list(_numbers(root, "cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")):
        case [quota, period]:
            return max(1, min(cores, math.floor(quota / period)))
        case _:
            return cores


def free_memory(root: Path = CGROUPS) -> int:
    """Bytes that this process could still take."""
    held = psutil.Process().memory_info().rss
    limits = _numbers(root, "memory.max", "memory/memory.limit_in_bytes")
    return int(min([psutil.virtual_memory().available, *(limit - held for limit in limits)]))
