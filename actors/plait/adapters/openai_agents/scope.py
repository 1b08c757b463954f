"""Where in a turn the SDK's runner is, which is all that a twin needs to know to make a step."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, RunConfig

from plait.adapters.adapter import AgentTurn
from plait.adapters.drafts import Change, Data

Listener = Callable[[Agent[Any], Any], Awaitable[None]]


@dataclass(frozen=True)
class Scope:
    """One `Runner.run`: the turn's own, or that of an agent which was called as a tool."""

    turn: AgentTurn
    data: Data
    originals: dict[int, Any]  # the user's own objects, by the id of their twins
    agents: list[Agent[Any]]  # the user's own, which no step may change
    config: RunConfig  # as the user gave it
    streams: bool
    has_config: bool = False  # or else `config` is the default
    path: str = ""
    listener: Listener | None = None  # for a model's events, as they come
    changes: list[Change] = field(default_factory=list)  # to the context, so far
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # for steps that may change it
    counts: Counter[str] = field(default_factory=Counter)
    acting: set[asyncio.Task[Any]] = field(default_factory=set)  # calls of its tools
    acted: set[str] = field(default_factory=set)  # the paths of runs whose tools had an effect
    outages: list[Exception] = field(default_factory=list)  # the errors of requests that failed

    def next_id(self, *names: str) -> str:
        """Counted by name, so that calls side by side cannot take each other's ids."""
        self.counts[key := repr((self.path, *names))] += 1
        return f"{self.path}/{names!r}/{self.counts[key]}"

    async def act(self, call: Coroutine[Any, Any, Any]) -> Any:
        """An inner agent that fails gives up its calls. They go on, for its caller to wait for."""
        if not self.path:
            return await call
        self.acting.add(task := asyncio.create_task(call))
        task.add_done_callback(self.acting.discard)
        return await asyncio.shield(task)

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


_CURRENT = ContextVar[Scope]("plait_openai_agents")


def current() -> Scope:
    return _CURRENT.get()
