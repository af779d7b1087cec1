"""Runs a long computation in a forked child, which sees our memory without a copy.

A thread would not do: a parser written in C holds the interpreter's lock until it is done.
"""

import asyncio
import gc
import os
import pickle
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from inferpool.errors import ApiError

T = TypeVar("T")


async def in_child(compute: Callable[[], T]) -> T:
    """Returns the result of `compute`, or raises its ApiError."""
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            try:
                child = os.fork()
            except OSError as error:
                raise _unread(str(error)) from error
            if child == 0:
                _answer(compute, theirs)
        ours.setblocking(False)
        answer = b""
        try:
            while piece := await loop.sock_recv(ours, 1 << 16):
                answer += piece
        finally:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
            loop.run_in_executor(None, os.waitpid, child, 0)
    if not answer:
        raise _unread("the process that was reading it ended")
    result: T
    result, refusal = pickle.loads(answer)
    if refusal:
        raise ApiError(refusal["status"], refusal["message"], code=refusal["code"])
    return result


def _answer(compute: Callable[[], object], parent: socket.socket) -> NoReturn:
    try:
        gc.disable()  # a collection would touch, and so copy, the parent's pages
        signal.set_wakeup_fd(-1)
        # A connection that the parent closes must not stay open here.
        os.closerange(3, parent.fileno())
        os.closerange(parent.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        try:
            parent.sendall(pickle.dumps((compute(), None)))
        except ApiError as error:
            parent.sendall(pickle.dumps((None, vars(error))))
    finally:
        os._exit(0)


def _unread(cause: str) -> ApiError:
    message = f"the router could not read this large body: {cause}"
    return ApiError(503, message, code="router_overloaded", retry_after=1)
