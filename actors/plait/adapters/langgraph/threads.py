"""Flow code that is not async. It runs in a thread, and it and the flow never run at once."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Any

from plait.adapters.langgraph.session import Unsupported


class _Closed(BaseException):
    """The flow has been thrown away."""


class FlowThread:
    def __init__(self) -> None:
        self._to_flow = SimpleQueue[tuple[bool, Callable[[], Any]]]()  # and whether it has ended
        self._to_thread = SimpleQueue[Callable[[], Any]]()
        self._thread: Thread | None = None
        self._closed = False

    async def run(self, code: Callable[[], Any]) -> Any:
        self._thread = Thread(target=copy_context().run, args=(self._main, code), daemon=True)
        self._thread.start()
        try:
            while True:
                ended, wanted = await asyncio.to_thread(self._to_flow.get)
                if ended:
                    return wanted()
                try:
                    self._to_thread.put(_returning(await wanted()))
                except Exception as error:
                    self._to_thread.put(_raising(error))
        finally:
            self._closed = True
            self._to_thread.put(_raising(_Closed()))

    def wait_for(self, wanted: Callable[[], Awaitable[Any]]) -> Any:
        """For the code to call: have the flow await this."""
        if current_thread() is not self._thread:
            raise Unsupported(
                "A task or the store was used from another thread, or by a blocking call in async "
                "code. Call tasks directly, since they run side by side, and await the store."
            )
        if self._closed:
            raise _Closed
        self._to_flow.put((False, wanted))
        return self._to_thread.get()()

    def _main(self, code: Callable[[], Any]) -> None:
        try:
            self._to_flow.put((True, _returning(code())))
        except BaseException as error:
            self._to_flow.put((True, _raising(error)))


def _returning(value: Any) -> Callable[[], Any]:
    return lambda: value


def _raising(error: BaseException) -> Callable[[], Any]:
    def throw() -> None:
        raise error

    return throw
