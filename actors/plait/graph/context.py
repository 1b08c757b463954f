"""What a body is told about the step that it runs."""

import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Final, Generic, Protocol, cast, overload, runtime_checkable
from uuid import UUID

from structlog.typing import FilteringBoundLogger
from typing_extensions import TypeVar

from plait.diagnostics import logger
from plait.graph.files import FileContext
from plait.graph.plain import plain_data
from plait.machine.snapshot import Wait
from plait.protocol.durations import Duration
from plait.protocol.errors import InvalidGraph
from plait.protocol.names import UNDO, step_key
from plait.protocol.usage import Counts, added, counts

T = TypeVar("T")
Deps = TypeVar("Deps", default=Any, covariant=True)

MAX_PROGRESS: Final = 16 << 10  # bytes
_NOTHING: Final = object()


@runtime_checkable  # so that a pydantic model, or a framework's tool, can hold a Context
class Db(Protocol):
    """An open transaction. Await its methods in an `async def`; in a plain `def` they block."""

    def execute(self, sql: str, /, *args: Any) -> Any:
        """Run one statement, with `args` for $1, $2 and so on. Return how many rows it changed."""

    def fetch(self, sql: str, /, *args: Any) -> Any:
        """Run one statement, and return its rows as a list of dicts."""


@runtime_checkable
class Caller(Protocol):
    """The flow that a context belongs to."""

    def call(
        self, function: Any, arguments: Any, kind: Any, id: str | None, options: dict[str, Any]
    ) -> Coroutine[Any, Any, Any]: ...

    def ask(
        self, name: str, question: Any, answer: Any, id: str | None, options: dict[str, Any]
    ) -> Coroutine[Any, Any, Any]: ...

    def sleep(self, duration: Any, id: str | None) -> Coroutine[Any, Any, Any]: ...


@runtime_checkable
class Reporter(Protocol):
    """Where an attempt says how it is getting on. Any thread may call it."""

    def beat(self) -> None:
        """It is alive."""

    def report(self, progress: Any) -> None: ...

    def note_usage(self) -> None:
        """Its usage has changed, or is about to."""


@runtime_checkable
class PaidRequest(Protocol):
    """One that is under way, such as to a model."""

    def streamed(self, text: str) -> None: ...

    def so_far(self) -> Counts:
        """What it has used."""


@runtime_checkable
class StateAccess(Protocol):
    def load(self) -> Any: ...

    def update(self, update: object) -> None: ...


@dataclass(kw_only=True)
class Context(FileContext, Generic[Deps]):
    """What a step's function gets as `ctx`: facts about the step, and ways to talk to Plait."""

    run_id: str = "run"
    step: str = "1"
    attempt: int = 1  # counted from 1
    item: Any = None  # in a map, this strand's item
    error: str | None = None  # in an error handler, an undo or the failure hook: what went wrong
    deps: Deps = field(default=cast(Any, None), repr=False)  # your worker's clients and settings
    tenant: str | None = None
    _nonce: str = field(default="", repr=False)
    _facts: dict[str, Any] = field(default_factory=dict, repr=False)
    _emit: Callable[[Any], None] | None = field(default=None, repr=False)
    _db: Db | None = field(default=None, repr=False)
    _state: dict[str, Any] = field(default_factory=dict, repr=False)  # plain, and never changed
    usage: dict[str, float] = field(
        default_factory=dict
    )  # what the run had used before this attempt
    _flow: Caller | None = field(default=None, repr=False)
    labels: dict[str, str] = field(default_factory=dict, repr=False)
    cancelled: bool = False  # nobody wants this attempt's result any more, or it has timed out
    _reporter: Reporter | None = field(default=None, repr=False)
    _requests: list[PaidRequest] = field(default_factory=list, repr=False)
    wait: Wait | None = None  # in `on_wait`, the question that has opened
    _linker: Callable[..., Any] | None = field(default=None, repr=False)
    _access: StateAccess | None = field(default=None, repr=False)
    _was: str | None = field(default=None, repr=False)  # its step's id before a conversion

    @property
    def db(self) -> Db:
        """In a transactional tool, the database transaction that also logs the tool's success."""
        if self._db is None:
            raise InvalidGraph("Only a tool declared with transactional=True has ctx.db.")
        return self._db

    @property
    def key(self) -> str:
        """This step's idempotency key: a UUID that its attempts share, and no other step has."""
        return step_key(self._nonce, self._was or self.step)

    @property
    def undoes(self) -> str | None:
        """In an undo, the key of the step that is being undone."""
        undone = self.step.removesuffix(UNDO)
        return None if undone == self.step else step_key(self._nonce, undone)

    @cached_property
    def log(self) -> FilteringBoundLogger:
        """A structlog logger whose lines name the run, the step and the attempt."""
        return logger(logging.INFO).bind(run=self.run_id, step=self.step, attempt=self.attempt)

    @cached_property
    def state(self) -> Any:
        """A private copy of the run's state, with this attempt's updates. A test may set it."""
        return self._state_access("state").load()

    def update(self, patch: dict[str, Any]) -> None:
        """Change the state. The change is logged with the step's success, or not at all."""
        self._state_access("update").update(patch)
        vars(self).pop("state", None)

    def record(self, **facts: Any) -> None:
        """Add facts to the event that logs this attempt's end, whether it succeeds or fails."""
        self._facts.update(plain_data(facts, "a recorded fact"))
        if "usage" in facts:
            usage_changed(self)

    def emit(self, chunk: Any) -> None:
        """Stream a value to whoever is following the run. It is not logged, and may be lost."""
        for request in self._requests[-1:] if isinstance(chunk, str) else ():
            request.streamed(chunk)
        if self._emit is not None:
            self._emit(plain_data({"chunk": chunk}, "an emitted chunk")["chunk"])

    def progress(self, value: Any = _NOTHING) -> None:
        """Say that this attempt is alive, and show any `value` in `snapshot.progress`."""
        if self._reporter is None and self._flow is not None:
            raise InvalidGraph(
                "A flow's own code may run again, so it cannot report progress. "
                "Call ctx.progress in a function that it runs with ctx.call."
            )
        if value is not _NOTHING:
            plain = plain_data({"progress": value}, "the progress", MAX_PROGRESS)["progress"]
            if self._reporter:
                self._reporter.report(plain)
        elif self._reporter:
            self._reporter.beat()

    def link(self, token: str, *, base_url: str = "", expires_in: Duration = "3d") -> Any:
        """In an `on_wait` function, make a link with which someone can answer `ctx.wait`.

        `token` is the name of the token in whose name they answer, and `base_url` is the address of
        `plait serve`. Await it in an `async def`; in a plain `def` it blocks.
        """
        if self._linker is None:
            raise InvalidGraph("Only a hook declared with @graph.on_wait has ctx.link.")
        return self._linker(token, base_url, expires_in)

    @overload
    def call(
        self,
        function: Callable[..., Awaitable[T]],
        arguments: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def call(
        self, function: Callable[..., T], arguments: Mapping[str, Any] | None = None, **options: Any
    ) -> Coroutine[Any, Any, T]: ...
    def call(
        self,
        function: Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        *,
        kind: str = "tool",
        name: str | None = None,
        id: str | None = None,
        **options: Any,
    ) -> Coroutine[Any, Any, Any]:
        """In a flow, run a function as a step of its own, and return its result.

        It raises `CallFailed` if the step fails for good. `options` are those of a node of that
        `kind`, and also `reconcile`, `grace` and `undo`. When the flow is replayed, a call is
        matched to the log by its position among its task's calls, unless you give it an `id`.
        """
        return self._caller("call").call(function, arguments, kind, id, options | {"name": name})

    def ask(
        self,
        name: str,
        question: Any = None,
        *,
        answer: Any = Any,
        timeout: Duration | datetime | None = None,
        allow: str | Sequence[str] | None = None,
        id: str | None = None,
        key: str | int | UUID | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """In a flow, wait for an answer of the type `answer`. A `timeout` raises `CallFailed`."""
        options = {"timeout": timeout, "allow": allow, "key": key}
        return self._caller("ask").ask(name, question, answer, id, options)

    def sleep(
        self, duration: Duration | datetime, *, id: str | None = None
    ) -> Coroutine[Any, Any, None]:
        """In a flow, wait for a duration or until a time."""
        return self._caller("sleep").sleep(duration, id)

    def _state_access(self, name: str) -> StateAccess:
        if self._access is None:
            raise InvalidGraph(f"ctx.{name} needs a run. In a test, use plait.testing.sandbox.")
        return self._access

    def _caller(self, method: str) -> Caller:
        if self._flow is None:
            raise InvalidGraph(
                f"Only a flow's own code has ctx.{method}, and no node or call does. "
                "Declare a node with @graph.flow, and await a helper directly, without ctx.call."
            )
        return self._flow


# How the rest of Plait gets at what a body is not shown.


def facts_of(ctx: Context) -> dict[str, Any]:
    return ctx._facts  # noqa: SLF001


def usage_of(ctx: Context) -> Counts:
    """What the attempt has used so far, with what is known of its requests that are under way."""
    total = counts(facts_of(ctx).get("usage"))
    for request in [*requests_of(ctx)]:
        total = added(total, request.so_far())
    return total


def requests_of(ctx: Context) -> list[PaidRequest]:
    return ctx._requests  # noqa: SLF001


def add_usage(ctx: Context, used: Counts) -> None:
    ctx.record(usage=added(counts(facts_of(ctx).get("usage")), used))


def usage_changed(ctx: Context) -> None:
    if reporter := ctx._reporter:  # noqa: SLF001
        reporter.note_usage()


def state_of(ctx: Context) -> dict[str, Any]:
    return ctx._state  # noqa: SLF001


def lend_linker(ctx: Context, linker: Callable[..., Any]) -> None:
    ctx._linker = linker  # noqa: SLF001


def muted(ctx: Context) -> Context:
    """The same step's context, from which nothing is emitted."""
    return replace(ctx, _emit=None)


def lend_db(ctx: Context, db: Db) -> None:
    ctx._db = db  # noqa: SLF001
