"""An event loop whose clock jumps to the next timer, and whose processes can freeze or die."""

import asyncio
import contextvars
import heapq
import itertools
from collections.abc import Callable, Coroutine
from typing import Any


class Process:
    def __init__(self, name: str) -> None:
        self.name = name
        self.dead = self.frozen = self.draining = self.exited = False
        self.missed: list[asyncio.Handle] = []
        self.tasks: dict[asyncio.Task, None] = {}


CURRENT = contextvars.ContextVar[Process | None]("process", default=None)


class _Task(asyncio.Task):
    """Hashed by number, not by address, so that sets of tasks have the same order every time."""

    number = 0

    def __hash__(self) -> int:
        return self.number


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._now = 0.0
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._numbers = itertools.count(1)
        self.set_task_factory(self._make_task)

    def time(self) -> float:
        return self._now

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._numbers), timer))
        return timer

    def outside(self, delay: float, callback: Callable[..., Any], *args: Any) -> None:
        """Something that happens whatever becomes of the process that set it off."""
        self.call_later(delay, callback, *args, context=contextvars.Context())

    def spawn(self, process: Process | None, work: Coroutine) -> asyncio.Task:
        context = contextvars.Context()
        context.run(CURRENT.set, process)
        return context.run(self.create_task, work)

    def thaw(self, process: Process) -> None:
        process.frozen = False
        self._ready.extend(process.missed)
        process.missed.clear()

    def kill(self, process: Process) -> None:
        """It can no longer reach anything, so its tasks unwind without a trace."""
        process.dead = True
        self.thaw(process)
        for task in list(process.tasks):
            task.cancel()
        if process.tasks:
            self.outside(0.01, self.kill, process)

    def _make_task(self, loop, work, **options) -> asyncio.Task:
        task = _Task.__new__(_Task)
        task.number = next(self._numbers)
        task.__init__(work, loop=loop, **options)
        if process := CURRENT.get():
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop)
        return task

    def _run_once(self) -> None:
        while not self._ready:
            when, _, timer = heapq.heappop(self._timers)
            if not timer.cancelled():
                self._now = max(self._now, when)
                self._ready.append(timer)
        while self._ready:
            handle = self._ready.popleft()
            process = handle._context.get(CURRENT)
            if process is not None and process.frozen:
                process.missed.append(handle)
            elif not handle.cancelled():
                handle._run()

    def _write_to_self(self) -> None:
        """There is no other thread to wake it."""
