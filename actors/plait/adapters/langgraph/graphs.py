"""One invocation of a graph. LangGraph's loop runs a copy of it, whose nodes make steps."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.constants import START
from langgraph.errors import ParentCommand
from langgraph.prebuilt import ToolNode

from plait import Fail
from plait.adapters.langgraph import private
from plait.adapters.langgraph.bodies import Attempt, Work
from plait.adapters.langgraph.channels import InPlace, Replayable
from plait.adapters.langgraph.copies import fields_of
from plait.adapters.langgraph.frames import Frame
from plait.adapters.langgraph.functional import Entrypoint
from plait.adapters.langgraph.plans import NodePlan, Plan, innermost, with_innermost
from plait.adapters.langgraph.private import MISSING
from plait.adapters.langgraph.session import Async, GraphTurn
from plait.adapters.langgraph.steps import arguments_among, ask, perform, unless_refused
from plait.adapters.langgraph.tools import Tools
from plait.adapters.langgraph.values import decode
from plait.adapters.langgraph.watchers import Guard
from plait.adapters.steps import Native
from plait.agents.messages import CONFIRMED


class Invocation:
    """`key` tells it from every other in the turn. `path` names its memory, if it has one."""

    def __init__(
        self, session: GraphTurn, plan: Plan, key: str, path: str, callbacks: Sequence[Any] = ()
    ) -> None:
        self._session, self._plan, self._key, self._path = session, plan, key, path
        self._config: Any = dict(plan.graph.config or {})
        own = self._config.pop("callbacks", None) or ()  # only for steps, which are not replayed
        self._callbacks = [
            *callbacks,
            *(own.handlers if isinstance(own, BaseCallbackManager) else own),
        ]
        self._remembers = plan.graph.checkpointer is True or not path
        self._found = session.memory.get(path, {}) if self._remembers else {}

    async def run(self, input: Any, config: RunnableConfig, **options: Any) -> Any:
        graph, session = self._plan.graph, self._session
        live = {
            name: Replayable(
                spec.from_checkpoint(self._found.get(name, MISSING)),
                session.ids,
                session.ids.series(f"{self._key} {name}"),
            )
            for name, spec in graph.channels.items()
            if isinstance(spec, BaseChannel) and name != private.TASKS
        }
        twin = graph.copy(
            {
                "nodes": {each.name: self._node(each) for each in self._plan.nodes},
                "channels": graph.channels | live,
                "config": self._config,
                "checkpointer": None,
                "interrupt_before_nodes": (),
                "interrupt_after_nodes": (),
                "auto_validate": False,
            }
        )
        output = await twin.ainvoke(input, config, **options)
        if self._remembers:
            saved = {name: each.checkpoint() for name, each in live.items()}
            session.memory[self._path] = {n: v for n, v in saved.items() if v is not MISSING}
        return output

    def _node(self, plan: NodePlan) -> private.PregelNode:
        node = plan.node.copy({"timeout": None})
        node.node = Async(partial(self._task, plan))
        return node

    async def _task(self, plan: NodePlan, input: Any, config: RunnableConfig) -> None:
        # Not the task's id, which is drawn anew by every replay.
        where, graph = config["metadata"], self._plan.graph
        key = f"{self._key}/{where['langgraph_step']} {plan.name} {where['langgraph_path']}"
        await self._stop("before", graph.interrupt_before_nodes, plan.name, key)
        if plan.kind:
            await self._step(plan, input, config, key)
        else:
            await self._write(plan, await self._in_flow(plan, input, config, key), config, key)
        await self._stop("after", graph.interrupt_after_nodes, plan.name, key)

    async def _stop(self, when: str, nodes: Sequence[str], name: str, key: str) -> None:
        if name != START and (nodes == "*" or name in nodes):
            question = partial(ask, self._session, {when: name}, key, bool)
            if not await self._session.once(f"{key} {when}", question):
                raise Fail(f"A person stopped the run {when} {name!r}.")

    async def _step(self, plan: NodePlan, input: Any, config: RunnableConfig, key: str) -> None:
        """The node and its edges are one step, whose result is what they write."""
        session, node, whole = self._session, plan.node, plan.node.node
        assert plan.kind

        async def run(body: Attempt, config: RunnableConfig) -> Any:
            given = body.state(input, watch=not plan.is_stock)
            for name, value in (body.edited or {}).items():
                (given if isinstance(given, dict) else vars(given))[name] = value
            if whole is None:
                return None
            if plan.is_sync:
                return await asyncio.to_thread(whole.invoke, given, config)
            return await whole.ainvoke(given, config)

        fields = input if isinstance(input, dict) else fields_of(input) or {}
        arguments = arguments_among(session, plan.name, plan.kind, fields)
        work = Work(
            plan.name,
            run,
            config,
            self._callbacks,
            plan.kind,
            arguments,
            node.writers,
            node.timeout,
            given=fields,
        )
        result = await self._perform(work, key)
        if not isinstance(result, Native):  # it is from `reconcile` or a person
            await self._write(plan, None if result == CONFIRMED else result, config, key)

    async def _perform(self, work: Work, key: str) -> Any:
        session = self._session
        result = unless_refused(work, await session.once(key, partial(perform, session, work, key)))
        if isinstance(result, Native):
            writes = decode(result.data["writes"], given=work.given)
            changed = decode(result.data.get("changed", {}), given=work.given)
            writes += [(name, InPlace(value)) for name, value in changed.items()]
            work.config["configurable"][private.SEND](map(tuple, writes))
        return result

    async def _in_flow(self, plan: NodePlan, input: Any, config: RunnableConfig, key: str) -> Any:
        session, inner, callbacks = self._session, plan.inner, self._callbacks
        if self._plan.is_entrypoint:
            own = config["configurable"]
            previous = self._found.get(private.PREVIOUS)
            own[private.RUNTIME] = own[private.RUNTIME].override(previous=previous)
            frame, policies = Frame(session, key, config), self._plan.graph.retry_policy
            return await Entrypoint(frame, plan.node.bound, callbacks, policies).run(input)
        if inner is None:
            return input
        if isinstance(inner, ToolNode):
            core = Async(Tools(session, inner, key, callbacks, plan.is_sync).run)
        else:
            core = Async(
                Invocation(session, inner, key, f"{self._path}/{plan.name}", callbacks).run
            )
        if plan.node.bound is not innermost(plan.node.bound):  # it may have fallbacks
            config = {**config, "callbacks": [Guard()]}
        try:
            return await with_innermost(plan.node.bound, core).ainvoke(input, config)
        except ParentCommand as raised:
            if raised.args[0].graph not in (config["configurable"][private.NAMESPACE], plan.name):
                raise
            return raised.args[0]

    async def _write(self, plan: NodePlan, value: Any, config: RunnableConfig, key: str) -> None:
        """Pass a node's value to its writers. An edge of the user's may be impure, so is a step."""
        writers = plan.node.writers
        if plan.edges is None:
            for writer in writers:
                value = await writer.ainvoke(value, config)
            return
        own = config["configurable"]
        written: private.Writes = []
        await writers[0].ainvoke(value, {"configurable": {private.SEND: written.extend}})
        own[private.SEND](written)

        async def run(body: Attempt, config: RunnableConfig) -> None:
            body.writes += body.copy(written)  # for the edges to read, and not to be logged
            given = body.copy(value)
            for writer in writers[1:]:
                given = await writer.ainvoke(given, config)
            del body.writes[: len(written)]

        work = Work(plan.edges, run, config, self._callbacks, "compute", writers=())
        await self._perform(work, f"{key} edges")
