"""Threads for bodies that are a plain `def`.

They are daemons and their number is open, unlike an executor's: a body that hangs must neither
keep the process from exiting nor use up the places of others.
"""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from plait.diagnostics import logger

Returned = tuple[Any, BaseException | None]
_Job = tuple[Callable[[], Any], asyncio.Future[Returned]]
_RECHECK: Final = 0.05


class Threads:
    """A thread is reserved before its step is claimed, so a claim never waits for one."""

    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[_Job | None]()
        self._lock = threading.Lock()
        self._started = 0
        self._reserved: set[object] = set()
        self._warned = False
        self.busy = 0
        self.lacking = False  # it has no thread at all, and can start none

    async def reserve(self, owner: object) -> None:
        """If the system allows no more threads, wait for one of those there are."""
        while not self.try_reserve(owner):
            await asyncio.sleep(_RECHECK)

    def try_reserve(self, owner: object) -> bool:
        if self.busy + len(self._reserved) >= self._started:
            try:
                threading.Thread(target=self._serve, name="plait-body", daemon=True).start()
                self._started += 1
            except (RuntimeError, MemoryError):
                if not self._warned:
                    logger().warning(
                        "no further thread can be started, so bodies wait for one. Raise the limit "
                        "on processes or memory, or lower the concurrency",
                        threads=self._started,
                    )
                self._warned, self.lacking = True, not self._started
                return False
        self.lacking = False
        self._reserved.add(owner)
        return True

    def release(self, owner: object) -> None:
        self._reserved.discard(owner)

    def run(self, owner: object, function: Callable[[], Any]) -> asyncio.Future[Returned]:
        """Gives what the function returned, or what it raised."""
        future: asyncio.Future[Returned] = asyncio.get_running_loop().create_future()
        context = contextvars.copy_context()
        self._reserved.remove(owner)
        with self._lock:
            self.busy += 1
        self._jobs.put((lambda: context.run(function), future))
        return future

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job  # so that an idle thread holds no state

    def _do(self, function: Callable[[], Any], future: asyncio.Future[Returned]) -> None:
        try:
            returned: Returned = (function(), None)
        except BaseException as error:
            returned = (None, error)
        with self._lock:
            self.busy -= 1
        with suppress(RuntimeError):  # the loop has closed
            future.get_loop().call_soon_threadsafe(_deliver, future, returned)


def _deliver(future: asyncio.Future[Returned], returned: Returned) -> None:
    if not future.done():
        future.set_result(returned)
