"""The turn that an agent's code is running in."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_ai.durable_exec import durable_unit_scope, record_durable_unit, replay_scope
from pydantic_ai.messages import ModelMessage

from plait import Context, InvalidValue
from plait.adapters.adapter import AgentTurn
from plait.adapters.drafts import Data
from plait.adapters.pydantic_ai import private
from plait.adapters.steps import Arguments

Runs = list[list[ModelMessage]]  # the messages of each agent that a step has run


class Flow:
    def __init__(self, turn: AgentTurn) -> None:
        self.turn = turn
        self.data = Data(turn.context, turn.make_context())
        self.approved: dict[tuple[int, str | None], Arguments | None] = {}  # with any edit
        self._counts = Counter[str]()
        self._refusal: InvalidValue | None = None

    def next_id(self, *names: object) -> str:
        """A flow gets results in the log's order, so it counts the same every time."""
        if self._refusal is not None:
            raise self._refusal
        key = repr(names)
        self._counts[key] += 1
        return f"{key} {self._counts[key]}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        with private.setting(_FLOW, self), private.as_flow(), replay_scope():
            yield
        if self._refusal is not None:
            raise self._refusal

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """An error hook must not tell the model that a finished tool failed, and so repeat it."""
        try:
            yield
        except InvalidValue as refusal:
            self._refusal = refusal
            raise


_FLOW = ContextVar[Flow | None]("plait_pydantic_ai_flow", default=None)
_STEP = ContextVar[Context | None]("plait_pydantic_ai_step", default=None)


def current() -> Flow | None:
    """None within a step, where everything runs as it does natively."""
    return _FLOW.get()


def step_context() -> Context | None:
    return _STEP.get()


class UnitBody:
    """A step's work, which leaves the flow's scope, and tells tracing whether it was replayed."""

    def __init__(self, flow: Flow, work: Callable[..., Awaitable[Any]]) -> None:
        self._flow, self._work, self._ran = flow, work, False

    async def __call__(self, *arguments: Any) -> Any:
        self._ran = True
        with (
            private.setting(_STEP, self._flow.turn.ctx),
            private.setting(_FLOW, None),
            durable_unit_scope(),
            private.as_step() as runs,
        ):
            return await self._work(runs, *arguments)

    def __enter__(self) -> "UnitBody":
        return self

    def __exit__(self, *_: object) -> None:
        record_durable_unit(executed=self._ran)
