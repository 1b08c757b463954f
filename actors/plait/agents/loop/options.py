"""What an agent was declared with, once checked."""

import asyncio
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Final, Literal

from plait.agents.base import Model
from plait.agents.loop.toolbox import Toolbox
from plait.agents.providers import model_for
from plait.agents.state import Conversation
from plait.graph.context import Context
from plait.graph.functions import is_async, with_two_arguments
from plait.graph.nodes import Options
from plait.graph.outcomes import Fail
from plait.protocol.errors import InvalidSetting

YIELDING_FIELDS: Final = frozenset({"files", "error"})
"""Fields that came after the first release, so a subclass may have its own of these names."""

_named_model = lru_cache(maxsize=256)(model_for)  # a model keeps its connections


class UserFunction:
    """A function of `(value)` or `(value, ctx)`. A plain one may block, so it gets a thread."""

    def __init__(self, function: Any, what: str) -> None:
        self._call, self._is_async = (
            with_two_arguments(function, what, "ctx")[0],
            is_async(function),
        )
        self.name = str(getattr(function, "__name__", type(function).__name__))

    async def __call__(self, value: Any, ctx: Context) -> Any:
        if self._is_async:
            return await self._call(value, ctx)
        result = await asyncio.to_thread(self._call, value, ctx)
        return await result if inspect.isawaitable(result) else result


@dataclass(frozen=True)
class RunOptions:
    """What holds for a whole run, whichever agent has the conversation."""

    state: type[Conversation] = Conversation
    output: type[Any] | None = None
    chat: bool = False
    budget: float | None = None
    on_message: Literal["interrupt", "queue"] = "interrupt"
    when_failed: Literal["end_turn", "fail_run"] | None = None

    @cached_property
    def own_fields(self) -> frozenset[str]:
        """Those that the user's subclass declares."""
        theirs = [each for each in self.state.__mro__ if each not in Conversation.__mro__]
        named = {name for each in theirs for name in inspect.get_annotations(each)}
        return frozenset(named & self.state.model_fields.keys() - {"output"})

    @property
    def outlives_turns(self) -> bool:
        return self.chat and self.when_failed != "fail_run"

    @property
    def outlives_limits(self) -> bool:
        """Only if asked, since programs rely on a chat that fails at a limit and is retried."""
        return self.when_failed == "end_turn"

    def has_input(self, state: Mapping[str, Any]) -> bool:
        """Whether the user has said something that the model has yet to see."""
        return bool(state["prompt"] or state["inbox"] or self.files(state))

    def files(self, state: Mapping[str, Any]) -> list[Any]:
        return [] if "files" in self.own_fields else state["files"]

    def limit(self, state: Mapping[str, Any]) -> float | None:
        """What the run may spend in all."""
        limits = [n for n in (self.budget, state["setup"].get("allowance")) if n is not None]
        return min(limits) + state["budget"] if limits else None


@dataclass(frozen=True, eq=False)
class Agent:
    name: str
    run: RunOptions
    model: Model | UserFunction
    system: str | UserFunction | None
    toolbox: Toolbox
    offer: UserFunction | None
    before_model: list[UserFunction]
    after_model: list[UserFunction]
    max_turns: int
    max_mistakes: int
    max_messages: int | None
    max_characters: int | None
    summarize: Model | bool
    retries: Options

    @property
    def models(self) -> list[Model]:
        """Those that are known before a run."""
        return [each for each in (self.model, self.summarize) if isinstance(each, Model)]

    async def model_now(self, ctx: Context) -> Model:
        if isinstance(self.model, Model):
            return self.model
        chosen = await self.model(ctx.state, ctx)
        try:
            return _named_model(chosen) if isinstance(chosen, str) else model_for(chosen)
        except InvalidSetting as error:
            raise Fail(f"the function in model= gave no model. {error}") from None

    async def system_now(self, ctx: Context) -> str | None:
        if not isinstance(self.system, UserFunction):
            return self.system
        if not isinstance(system := await self.system(ctx.state, ctx), str | None):
            raise Fail(f"the function in system= must return text; it gave {system!r:.60}")
        return system


def lacks_price(model: Model) -> bool:
    return any(each.price is None for each in (model, *model.fallbacks))
