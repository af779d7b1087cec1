"""Signals containers from outside, since a container's first process ignores its own SIGKILL.

send_signal.py SIGNAL CONTAINER_ID...    in a pod that has the node's process namespace
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

name, *containers = sys.argv[1:]
found = []
for cgroup in Path("/proc").glob("[0-9]*/cgroup"):
    with suppress(OSError):
        if any(container in cgroup.read_text() for container in containers):
            found.append(int(cgroup.parent.name))
if len(found) < len(containers):
    sys.exit("a container is not running on this node")
for process in found:
    with suppress(ProcessLookupError):
        os.kill(process, signal.Signals[name])
