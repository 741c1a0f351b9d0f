"""Lets one coroutine serve async callers and blocking ones, so that no call is written twice.

The package's coroutines wait only through `done` and `offload`. Under `block` those
two hold the thread instead of suspending, so the coroutine needs no event loop.
"""

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import grpc

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

is_blocking = contextvars.ContextVar("skilld.is_blocking", default=False)


async def done(future: grpc.Future) -> None:
    """Waits for a call to end, on any thread or event loop."""
    if is_blocking.get():
        finished = threading.Event()
        future.add_done_callback(lambda _: finished.set())
        finished.wait()
        return
    loop, event = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop closed after cancelling its waiter
            loop.call_soon_threadsafe(event.set)

    future.add_done_callback(wake)
    await event.wait()


async def offload(work: Callable[[], _Result]) -> _Result:
    """Calls a function that blocks, without stalling an event loop."""
    if not is_blocking.get():
        return await asyncio.to_thread(work)
    # The function may be the caller's own, and start an event loop.
    token = is_blocking.set(False)
    try:
        return work()
    finally:
        is_blocking.reset(token)


def block(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Runs one of the package's coroutines to its end, on this thread."""
    token = is_blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(_Result, stop.value)
    finally:
        is_blocking.reset(token)
    raise RuntimeError("a blocking call was suspended")


def blocking(
    method: Callable[Concatenate[Any, _Parameters], Coroutine[Any, Any, _Result]],
) -> Callable[Concatenate[Any, _Parameters], _Result]:
    """Returns the blocking form of an async method, for a class that has the same base."""

    @functools.wraps(method)
    def wrapper(self: Any, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        return block(method(self, *args, **kwargs))

    return wrapper
