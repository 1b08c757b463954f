"""A thread that keeps a client open on an event loop, so that code which has none can call it.

A forked child gets a copy of the portal without its thread. That shares the parent's sockets, so it
is neither used nor closed, and the child opens a portal of its own. While the fork is made, every
portal stands still, so that the child inherits no lock that is held and no open SQLite file.
"""

import asyncio
import atexit
import concurrent.futures.thread  # noqa: F401 (its hooks for a fork must run inside ours)
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import nullcontext, suppress
from typing import Any, Final, TypeVar

from plait.client.client import Client
from plait.client.session import session_of
from plait.diagnostics import logger
from plait.protocol.errors import Conflict, Unavailable
from plait.store.pools import LastingPool
from plait.store.sqlite.database import SqliteDatabase

T = TypeVar("T")

_CLOSED: Final = "The client has been closed. A write may or may not be recorded."


class Portal:
    def __init__(self, client: Client) -> None:
        self._client, self._process = client, _process()
        self._loop, self._opened = asyncio.new_event_loop(), asyncio.Event()
        self._loop.set_default_executor(LastingPool())  # which looks up the servers' names
        self._halts: asyncio.Queue[Callable[[], None] | None] = asyncio.Queue()  # None: for good
        self._stopping = False
        self._ended: Future[None] = Future()  # with the error, if that is why
        self._thread = threading.Thread(target=self._run, name="plait-client", daemon=True)
        self._thread.start()

    @property
    def inherited(self) -> bool:
        return self._process is not _process()

    @property
    def live(self) -> bool:
        return not (self.inherited or self._stopping or self.ended)

    @property
    def ended(self) -> bool:
        return self._ended.done()

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        async def once_open() -> T:
            await self._opened.wait()
            if self._stopping:
                raise Unavailable(_CLOSED)
            return await work()

        if self.inherited:
            raise Unavailable("This was begun before the process forked. Begin it again.")
        self._require_another_thread()
        coroutine, future = once_open(), Future[T]()
        ended: Future[Any] = self._ended
        with suppress(RuntimeError):  # the loop is closed
            future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            wait([future, ended], return_when=FIRST_COMPLETED)
            if future.done() and not future.cancelled():
                return future.result()
            error = self._ended.exception()
            coroutine.close()  # which the loop may never have begun
            raise error or Unavailable(_CLOSED)
        finally:
            if not self.ended:
                future.cancel()  # after Ctrl-C, say

    def stop(self) -> None:
        """It never blocks, so the garbage collector may call it."""
        if self.live:
            self._stopping = True
            self._tell(None)

    def close(self) -> None:
        if not self.inherited:
            self._require_another_thread()
            self.stop()
            self._thread.join()

    def halt(self, until: threading.Event) -> None:
        """Return once it stands still, which it does only between its opening and its closing."""
        halted = Future[None]()

        def stand_still() -> None:
            # SQLite keeps its file locks in the process's memory. A child that inherited them would
            # take them for its own, and another process could then delete the journal under it.
            database = session_of(self._client).store.database
            with database.let_go() if isinstance(database, SqliteDatabase) else nullcontext():
                halted.set_result(None)
                until.wait()

        if threading.current_thread() is not self._thread:
            self._tell(stand_still)
            wait([halted, self._ended], return_when=FIRST_COMPLETED)

    def _tell(self, halt: Callable[[], None] | None) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._halts.put_nowait, halt)

    def _run(self) -> None:
        runner = asyncio.Runner(loop_factory=lambda: self._loop)
        try:
            try:
                runner.run(self._serve())
            finally:
                with suppress(RuntimeError):  # it starts a thread, which early 3.12 refuses at exit
                    runner.close()
        except BaseException as error:
            if self._opened.is_set():  # or else the calls that wait for it raise this
                logger().warning("a SyncClient ended with an error", error=str(error))
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    async def _serve(self) -> None:
        async with self._client:
            self._opened.set()
            while halt := await self._halts.get():
                halt()

    def _require_another_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise Conflict(
                "Code that a SyncClient runs, such as a validator, cannot call that client. "
                "Make the call before or after."
            )


class Door:
    """The portal of one client in this process, opened when it is needed and closed with it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._portal: Portal | None = None

    def __del__(self) -> None:
        if self._portal:
            self._portal.stop()

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        return self._open().call(work)

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        """When it is dropped, the loop closes `items`, as it does any async generator."""
        portal = self._open()
        with suppress(StopAsyncIteration):
            while True:
                yield portal.call(lambda: anext(items))

    def close(self) -> None:
        if self._portal:
            self._portal.close()

    def _open(self) -> Portal:
        while True:
            process = _process()
            with process.lock:
                old = self._portal
                if old and old.live:
                    return old
                if old is None or old.inherited or old.ended:
                    if old and old.inherited:
                        _inherited.append(session_of(self._client).opened)
                        session_of(self._client).opened = None
                    self._portal = Portal(self._client)
                    process.portals = [*(p for p in process.portals if not p.ended), self._portal]
                    return self._portal
            old.close()  # which another thread has begun


class _Process:
    def __init__(self) -> None:
        self.lock, self.forked = threading.RLock(), threading.Event()
        self.portals: list[Portal] = []


# By id, since a server that forks in C may call no hook.
_processes: Final[dict[int, _Process]] = {}
_inherited: Final[list[object]] = []  # never collected, which would close the parent's sockets


def _process() -> _Process:
    return _processes.get(pid := os.getpid()) or _processes.setdefault(pid, _Process())


def _before_fork() -> None:
    process = _process()
    process.lock.acquire()
    process.forked = threading.Event()
    for portal in process.portals:
        portal.halt(until=process.forked)


def _after_fork_in_parent() -> None:
    process = _process()
    process.forked.set()
    process.lock.release()


def _after_fork_in_child() -> None:
    _inherited.extend(_processes.values())
    _processes.clear()  # a later child may be given the id of an ancestor that has ended


@atexit.register
def _close_all() -> None:
    for portal in _process().portals:
        portal.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
