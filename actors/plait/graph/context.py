"""What a body is told about the step that it runs."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from structlog.typing import FilteringBoundLogger

from plait.diagnostics import logger
from plait.graph.plain import plain_data
from plait.protocol.errors import InvalidGraph
from plait.protocol.names import UNDO, step_key


class Db(Protocol):
    """An open transaction. Await its methods in an `async def`; in a plain `def` they block."""

    def execute(self, sql: str, /, *args: Any) -> Any:
        """Run one statement, with `args` for $1, $2 and so on. Gives the number of rows changed."""

    def fetch(self, sql: str, /, *args: Any) -> Any:
        """The same, but gives its rows, as a list of dicts."""


@dataclass(kw_only=True)
class Context:
    run_id: str = "run"
    step: str = "1"
    attempt: int = 1
    item: Any = None  # in a map, this strand's item
    error: str | None = None  # in an error handler, an undo or the failure hook: what went wrong
    deps: Any = field(default=None, repr=False)
    _nonce: str = field(default="", repr=False)
    _facts: dict[str, Any] = field(default_factory=dict, repr=False)
    _emit: Callable[[Any], None] | None = field(default=None, repr=False)
    _db: Db | None = field(default=None, repr=False)
    _state: dict[str, Any] = field(default_factory=dict, repr=False)  # plain, and never changed
    usage: dict[str, float] = field(default_factory=dict)  # of the run, before this attempt

    @property
    def db(self) -> Db:
        """In a transactional tool, the transaction in which its success will be logged."""
        if self._db is None:
            raise InvalidGraph("Only a tool declared with transactional=True has ctx.db.")
        return self._db

    @property
    def key(self) -> str:
        """A UUID that is the same for every attempt of this step, and unique otherwise."""
        return step_key(self._nonce, self.step)

    @property
    def undoes(self) -> str | None:
        """In an undo, the key of the step that is being undone."""
        undone = self.step.removesuffix(UNDO)
        return None if undone == self.step else step_key(self._nonce, undone)

    @cached_property
    def log(self) -> FilteringBoundLogger:
        return logger(logging.INFO).bind(run=self.run_id, step=self.step, attempt=self.attempt)

    def record(self, **facts: Any) -> None:
        """Log these with the attempt's outcome, whatever that is."""
        self._facts.update(plain_data(facts, "a recorded fact"))

    def emit(self, chunk: Any) -> None:
        """Show this to whoever follows the run now. It is live, and may be lost."""
        if self._emit is not None:
            self._emit(plain_data({"chunk": chunk}, "an emitted chunk")["chunk"])


# How the rest of Plait gets at what a body is not shown.


def facts_of(ctx: Context) -> dict[str, Any]:
    return ctx._facts  # noqa: SLF001


def state_of(ctx: Context) -> dict[str, Any]:
    return ctx._state  # noqa: SLF001


def lend_db(ctx: Context, db: Db) -> None:
    ctx._db = db  # noqa: SLF001
