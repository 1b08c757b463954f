"""`SyncClient` and `SyncRun`: `Client` and `Run` without `await`.

Each method is made from its async namesake, and has that one's parameters, types and docstring.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar

from plait.client.client import Client
from plait.client.portal import Door
from plait.client.run import Run

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

Method = Callable[Concatenate[Any, P], T]


class _Behind(NamedTuple):
    handle: Client | Run[Any]
    door: Door


def _behind(blocking: "SyncClient | SyncRun[Any]") -> _Behind:
    return blocking._behind  # noqa: SLF001


def _blocking(method: Method[P, Awaitable[T]]) -> Method[P, T]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        handle, door = _behind(self)
        return door.call(lambda: method(handle, *args, **kwargs))

    return call


def _giving_a_run(method: Method[P, Awaitable[Run[T]]]) -> "Method[P, SyncRun[T]]":
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> "SyncRun[T]":
        return SyncRun(_blocking(method)(self, *args, **kwargs), _behind(self).door)

    return call


def _iterating(method: Method[P, AsyncIterator[T]]) -> Method[P, Iterator[T]]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        handle, door = _behind(self)
        return door.iterate(method(handle, *args, **kwargs))

    return call


def _with_parameters_of(
    model: Method[P, None],
) -> Callable[[Callable[..., None]], Method[P, None]]:
    return wraps(model)


class SyncRun(Generic[S]):
    """A `Run` without `await`. A `SyncClient` gives it."""

    def __init__(self, run: Run[S], door: Door) -> None:
        self._behind, self.id = _Behind(run, door), run.id

    def __repr__(self) -> str:
        return f"<SyncRun {self.id!r}>"

    snapshot = _blocking(Run.snapshot)
    settled = _blocking(Run.settled)
    result = _blocking(Run[S].result)
    events = _blocking(Run.events)
    follow = _iterating(Run.follow)
    signal = _blocking(Run.signal)
    resolve = _blocking(Run.resolve)
    cancel = _blocking(Run.cancel)
    pause = _blocking(Run.pause)
    resume = _blocking(Run.resume)
    retry = _blocking(Run.retry)
    edit = _blocking(Run.edit)
    fork = _giving_a_run(Run[S].fork)
    erase = _blocking(Run.erase)
    migrate = _giving_a_run(Run.migrate)


class SyncClient:
    """A `Client` without `await`. Make one for each process, and share it among threads.

    It takes the arguments of `Client`, and still works after a fork. It connects when it is first
    used, and closes at exit, on `close()` or at the end of a `with` block.
    """

    @_with_parameters_of(Client.__init__)
    def __init__(self, **settings: Any) -> None:
        self._client = Client(**settings)
        self._behind = _Behind(self._client, Door(self._client))

    def __enter__(self) -> Self:
        self._behind.door.call(lambda: asyncio.sleep(0))
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Send what is left for the broker, and disconnect. A later call connects again."""
        self._behind.door.close()

    def run(self, id: str) -> SyncRun[Any]:
        """Return a handle for the run with this id. Nothing is looked up until you use it."""
        return SyncRun(self._client.run(id), self._behind.door)

    start = _giving_a_run(Client.start)
    runs = _blocking(Client.runs)
    bulk = _blocking(Client.bulk)
    save = _blocking(Client.save)
    read = _blocking(Client.read)
    read_stream = _iterating(Client.read_stream)
