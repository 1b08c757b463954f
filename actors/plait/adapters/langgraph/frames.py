"""The user's code that runs in the flow: an entrypoint's body, or the middleware around a tool.

After an `interrupt` it runs again from its start, as in LangGraph, and is given the same results.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt, is_invalid_resume
from langgraph.store.base import BaseStore, Op, PutOp, Result

from plait.adapters.langgraph import private
from plait.adapters.langgraph.copies import same
from plait.adapters.langgraph.session import GraphTurn, Unsupported, start
from plait.adapters.langgraph.steps import ask
from plait.adapters.langgraph.threads import FlowThread
from plait.adapters.langgraph.values import decode, encode, shown
from plait.adapters.langgraph.watchers import Guard, watched

STORE = "store"  # the name of its steps


class _Made(NamedTuple):
    given: Any
    task: asyncio.Task[Any]


class Frame:
    def __init__(self, session: GraphTurn, key: str, config: RunnableConfig) -> None:
        self.session, self.config, self._key = session, config, key
        self.thread = FlowThread()
        self._made = defaultdict[str, list[_Made]](list)
        self._unclaimed: dict[str, list[_Made]] = {}  # by this run of the code

    async def run(self, code: Callable[[RunnableConfig], Awaitable[Any]], **own: Any) -> Any:
        """`own` is added to the `configurable` that the code gets."""
        answers: list[Any] = []
        question = None
        while True:
            self.thread = FlowThread()
            self._unclaimed = {name: list(made) for name, made in self._made.items()}
            config = self._config(answers, own)
            try:
                with watched(config, Guard()):
                    value = await code(config)
                break
            except GraphInterrupt as stop:
                question = shown(stop.args[0][0].value)
            except Exception as error:
                if not (answers and is_invalid_resume(error)):
                    raise
                answers.pop()
            answers.append(await ask(self.session, question, self._key))
        if tasks := [each.task for made in self._made.values() for each in made]:
            await asyncio.wait(tasks)  # the code need not have
        return value

    def call(
        self, name: str, given: Any, work: Callable[[str], Coroutine[Any, Any, Any]]
    ) -> asyncio.Future[Any]:
        """Start `work(key)`, unless an earlier run of the code has."""
        if earlier := self._unclaimed.get(name):
            # Branches may come in another order now that they do not wait.
            index = next((n for n, each in enumerate(earlier) if same(each.given, given)), 0)
            return asyncio.shield(earlier.pop(index).task)
        task = start(work(f"{self._key}/{name}/{len(self._made[name])}"))
        self._made[name].append(_Made(given, task))
        return asyncio.shield(task)

    def _config(self, answers: list[Any], own: dict[str, Any]) -> RunnableConfig:
        given = self.config["configurable"]
        runtime = given[private.RUNTIME]
        if runtime.store is not None:
            runtime = runtime.override(store=_LoggedStore(self, runtime.store))
        resumed = private.with_answers(self.config, answers, _refuse_subgraph)
        own = given | resumed | {private.RUNTIME: runtime} | own
        return {**self.config, "configurable": own, "callbacks": [Guard()]}


class _LoggedStore(BaseStore):
    """What flow code reads may have changed by the next replay, so each use is a step."""

    def __init__(self, frame: Frame, store: BaseStore) -> None:
        self._frame, self._store = frame, store
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._frame.thread.wait_for(partial(self.abatch, list(ops)))  # type: ignore[no-any-return]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = self._frame.session.copies.of(list(ops))
        return decode(await self._frame.call(STORE, ops, partial(self._step, ops)))  # type: ignore[no-any-return]

    async def _step(self, ops: Sequence[Op], key: str) -> Any:
        session, store = self._frame.session, self._store

        async def body() -> Any:
            try:
                return encode(await store.abatch(ops))
            except NotImplementedError:  # such as SqliteStore's
                return encode(await asyncio.to_thread(store.batch, ops))

        kind = "tool" if any(isinstance(each, PutOp) for each in ops) else "retrieve"
        call = partial(session.turn.steps.call, STORE, body, kind=kind, idempotent=True)
        return await session.once(key, lambda: call(id=session.fresh(key)))


def _refuse_subgraph() -> NoReturn:
    raise Unsupported(
        "A graph was invoked outside any step, where every replay would repeat it. In an "
        "@entrypoint, move the call into a @task. In wrap_tool_call, move it into the tool."
    )
