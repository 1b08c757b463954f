"""The event loop in which one flow's code runs.

It has no thread: its callbacks run inside callbacks of the process's own loop. A loop of its own
shows when the flow can get no further, turns its timers into logged steps, and keeps it from I/O.
"""

import asyncio
import sys
import time
from asyncio import Future, Handle, Task, TimerHandle
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from itertools import count
from typing import Any, Final, NoReturn

from plait.diagnostics import logger
from plait.graph.flows.pending import PendingCall
from plait.protocol.errors import InvalidGraph

_SLICE: Final = 0.01  # seconds, after which other work gets a turn
MAX_TICKS: Final = 1_000_000  # callbacks between two results; more are taken for a busy loop
_CANCELS: Final = 5  # times that a task is asked to end, before it is left to the collector


class Branch:
    """A task of a flow. It numbers its own calls and tasks, so timing changes no call's key."""

    def __init__(self, path: str = "") -> None:
        self._path, self._calls, self._tasks = path, 0, 0

    def next_key(self) -> str:
        self._calls += 1
        return f"{self._path}{self._calls}"

    def next_branch(self) -> "Branch":
        self._tasks += 1
        return Branch(f"{self._path}{self._tasks}_")


class _Task(Task[Any]):
    """Hashed by number, so that a set of tasks, as from `asyncio.wait`, always has one order."""

    def __init__(self, number: int, coro: Any, **options: Any) -> None:
        self._number = number
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._number


def _check_order(coro: Any) -> None:
    """`as_completed` starts coroutines in the order of their addresses, which would swap keys."""
    frame = sys._getframe(2)  # noqa: SLF001
    while frame.f_back and frame.f_globals is vars(asyncio.tasks):
        if frame.f_code.co_qualname.startswith(("as_completed", "_AsCompleted")):
            if isinstance(coro, PendingCall):  # it has its key already
                return
            raise InvalidGraph(
                "asyncio.as_completed starts coroutines in no fixed order, which a flow needs. "
                "Give it tasks: as_completed([asyncio.create_task(each) for each in coroutines])."
            )
        frame = frame.f_back


def _deliver(done: Future[Any], result: Future[Any]) -> None:
    if done.cancelled() or result.done():
        result.cancel()
    elif error := done.exception():
        result.set_exception(error)
    else:
        result.set_result(done.result())


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise InvalidGraph(
        "A flow's own code may run again, so it cannot use the network, processes or signals. "
        "Move that into a function, and await ctx.call(function)."
    )


# asyncio's base class has a placeholder for each way of reaching the outside.
_REFUSALS: Final = {name: _refuse for name in vars(asyncio.AbstractEventLoop) if name[0] != "_"}
_Sealed: Any = type("Sealed", (asyncio.AbstractEventLoop,), _REFUSALS)


class FlowLoop(_Sealed):  # type: ignore[misc]
    """`sleep` starts a logged timer. `watched` runs the flow's code where a stall is noticed."""

    def __init__(
        self, sleep: Callable[[float], Future[Any]], watched: Callable[[Callable[[], None]], None]
    ) -> None:
        self._host, self._sleep, self._watched = asyncio.get_running_loop(), sleep, watched
        self._ready = deque[tuple[Handle, Context, Callable[..., object], tuple[Any, ...]]]()
        self._branches: dict[Task[Any] | None, Branch] = {None: Branch("0_")}  # None: callbacks
        self._timers: dict[int, Future[Any]] = {}  # by the id of their handle
        self._numbers = count()
        self._in_threads = deque[tuple[Future[Any], Future[Any]]]()  # the host's, and the flow's
        self._finalizers = Branch("0_0_")
        self._stirred = asyncio.Event()
        self._now = 0.0
        self.ticks = 0  # callbacks that it has run
        self.closed = self.spins = False

    def start(self, flow: Any) -> Task[Any]:
        return self._track(_Task(next(self._numbers), flow, loop=self, context=Context()), Branch())

    @property
    def branch(self) -> Branch:
        return self._branches.get(asyncio.current_task(self)) or self._branches[None]

    async def settle(self) -> None:
        """Run the flow until all of it waits for calls, or has ended."""
        most = self.ticks + MAX_TICKS
        while (self._ready or self._in_threads) and not self.spins:
            if self.ticks > most:
                self.spins = True
            elif self._ready:
                # From a callback, since one task may not run inside another.
                self._host.call_soon(self._run_slice, ran := self._host.create_future())
                await ran
            elif self._in_threads[0][0].done():
                # In the order that they began, since the order in which they end is not logged.
                _deliver(*self._in_threads.popleft())
            else:
                await self.stirs(within=None)

    async def stirs(self, within: float | None) -> bool:
        """Whether a thread gives it more to do. A library's own threads show in no other way."""
        self._stirred.clear()
        if not self._ready:
            with suppress(TimeoutError):
                async with asyncio.timeout(within):
                    await self._stirred.wait()
        return bool(self._ready)

    def close(self) -> None:
        """Cancel its tasks. They clean up a little later, and no call of theirs is made."""
        self.closed = True
        self._wind_up(_CANCELS)

    def _wind_up(self, cancels: int) -> None:
        if cancels and (tasks := [task for task in self._branches if task]):
            for task in tasks:
                task.cancel()
            self._host.call_soon(self._run_slice, None)
            self._host.call_soon(self._wind_up, cancels - 1)

    def _run_slice(self, ran: Future[None] | None) -> None:
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(firstiter=None, finalizer=self._close_generator)
        asyncio.events._set_running_loop(self)  # noqa: SLF001
        try:
            self._watched(self._run_ready)
        finally:
            asyncio.events._set_running_loop(self._host)  # noqa: SLF001
            sys.set_asyncgen_hooks(*hooks)
            if ran and not ran.done():
                ran.set_result(None)

    def _run_ready(self) -> None:
        until = time.monotonic() + _SLICE
        while self._ready and time.monotonic() < until:
            handle, context, callback, args = self._ready.popleft()
            self.ticks += 1
            try:
                if not handle.cancelled():
                    context.run(callback, *args)
            except (SystemExit, KeyboardInterrupt):
                pass  # the task that raised it holds it, as it would any error
            except BaseException as error:
                self.call_exception_handler({"message": "a callback raised", "exception": error})

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        self.call_soon(lambda: self._track(Task(generator.aclose(), loop=self), self._finalizers))

    def _track(self, task: Task[Any], branch: Branch) -> Task[Any]:
        self._branches[task] = branch
        task.add_done_callback(self._branches.pop)
        return task

    # What asyncio asks of a loop:

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Handle:
        context = copy_context() if context is None else context
        handle = Handle(callback, args, self, context)
        self._ready.append((handle, context, callback, args))
        return handle

    def call_soon_threadsafe(
        self, callback: Any, *args: Any, context: Context | None = None
    ) -> Handle:
        handle = self.call_soon(callback, *args, context=context)
        with suppress(RuntimeError):  # the process's loop has closed
            self._host.call_soon_threadsafe(self._stirred.set)
        return handle

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> TimerHandle:
        return self.call_at(self._now + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> TimerHandle:
        handle = TimerHandle(when, callback, args, self, context)

        def fire(_: object = None) -> None:
            self._timers.pop(id(handle), None)
            if not handle.cancelled():
                self._now = max(self._now, when)
                callback(*args)

        if when <= self._now:
            self.call_soon(fire, context=context)
        elif when < float("inf"):
            self._timers[id(handle)] = timer = self._sleep(when - self._now)
            timer.add_done_callback(fire, context=context)
        return handle

    def _timer_handle_cancelled(self, handle: TimerHandle) -> None:
        if timer := self._timers.pop(id(handle), None):
            timer.cancel()

    def time(self) -> float:
        """It moves only when a timer fires, so it reads the same when the flow runs again."""
        return self._now

    def create_future(self) -> Future[Any]:
        return Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> Task[Any]:
        _check_order(coro)
        given = {name: value for name, value in options.items() if value is not None}
        task = _Task(next(self._numbers), coro, loop=self, **given)
        return self._track(task, self.branch.next_branch())

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Future[Any]:
        running, result = self._host.run_in_executor(executor, func, *args), self.create_future()
        running.add_done_callback(lambda _: self._stirred.set())
        self._in_threads.append((running, result))
        return result

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self.closed:
            logger().warning(f"in a flow: {context['message']}", exc_info=context.get("exception"))

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False
