"""What all the graphs, nodes and steps of one turn share."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphBubbleUp

from plait import InvalidGraph
from plait.adapters.adapter import AgentTurn
from plait.adapters.langgraph import changes, private
from plait.adapters.langgraph.contexts import unchanged
from plait.adapters.langgraph.copies import Copies
from plait.adapters.langgraph.message_ids import MessageIds
from plait.adapters.langgraph.values import decode, encode, shown

T = TypeVar("T")


class Unsupported(InvalidGraph, GraphBubbleUp):
    """It passes LangGraph's retries and error handlers, which could only hide it."""


class Async(Runnable[Any, Any]):
    """An async function of input and config, without the tracing of LangChain's own wrappers."""

    def __init__(self, function: Callable[[Any, Any], Awaitable[Any]]) -> None:
        self._function = function

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return await self._function(input, config)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        raise Unsupported("An adopted node runs only through ainvoke. Give its wrapper an ainvoke.")


class GraphTurn:
    def __init__(self, turn: AgentTurn, context_schema: Any) -> None:
        self.turn, self.copies = turn, Copies()
        self.kept = changes.applied(turn.thread)  # by graph and channel, as the turn found it
        self.memory: dict[str, dict[str, Any]] = decode(self.kept)  # the same, as it is now
        # Not from the run's id or key, since a fork has to replay what the run has logged.
        told = [turn.ctx.step, encode(turn.input)]
        self.ids = MessageIds(hashlib.sha256(json.dumps(told).encode()).hexdigest())
        self.ids.logged([told, self.kept])
        first, second = (
            private.as_context(context_schema, each) for each in (turn.context, turn.make_context())
        )
        self.context, self._is_unchanged = first, unchanged(first, second)
        self._work: dict[str, asyncio.Task[Any]] = {}
        self._uses = Counter[str]()

    @property
    def context_has_changed(self) -> bool:
        return not self._is_unchanged(self.context)

    def fresh(self, key: str) -> str:
        """An id for a call. Those of one key come one after another, so timing plays no part."""
        self._uses[key] += 1
        return f"{key} {self._uses[key]}"

    async def once(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """When a retry policy runs a whole subgraph again, only what has failed is done again."""
        task = self._work.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._work[key] = start(work())
        result: T = await asyncio.shield(task)
        return result

    def emit(self, chunk: Any) -> None:
        with suppress(InvalidGraph):  # outside a step, where a replay would say it again
            self.turn.ctx.emit(shown(chunk))


def start(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task whose error nobody has to look at."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task
