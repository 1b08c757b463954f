"""The inside of a step, where the user's code gets a task of LangGraph's that is its own."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.types import Command, Send, TimeoutPolicy

from plait.adapters.errors import describe
from plait.adapters.langgraph import checkpoints, private
from plait.adapters.langgraph.channels import Replayable
from plait.adapters.langgraph.copies import fields_of, same
from plait.adapters.langgraph.inner_tasks import InnerTasks, as_graph
from plait.adapters.langgraph.models import Recorder
from plait.adapters.langgraph.private import Writes
from plait.adapters.langgraph.session import GraphTurn
from plait.adapters.langgraph.values import decode, encode, is_plain, shown
from plait.adapters.langgraph.watchers import watched
from plait.adapters.signatures import ToolSignature
from plait.adapters.steps import Arguments, Native


class Declined(Exception):
    """Its cause is an error that is meant for the model, from a tool that did not act."""


@dataclass(frozen=True)
class Work:
    """A node, a tool call or a task."""

    name: str
    run: Callable[["Attempt", RunnableConfig], Awaitable[Any]]
    config: RunnableConfig  # of its task in the flow
    callbacks: Sequence[Any]
    kind: str = "tool"
    arguments: Arguments = field(default_factory=dict)
    writers: Sequence[Any] | None = None  # a node's; its result is then what they write
    timeout: TimeoutPolicy | None = None
    or_repr: bool = False
    given: Mapping[str, Any] = field(default_factory=dict)  # the fields of a node's input
    signature: ToolSignature | None = None  # a tool's


@dataclass(frozen=True)
class Resumption:
    saved: Any  # what the interrupted step had got to
    answers: dict[str, Any]  # by the interrupt's id


class Attempt:
    """One attempt."""

    def __init__(self, session: GraphTurn, work: Work, edited: Arguments | None) -> None:
        self.edited = edited  # by the person who approved it
        self.writes: Writes = []
        self._session, self._work = session, work
        self._options = {"kind": work.kind, **session.turn.steps.options.get(work.name, {})}
        self._recorder = Recorder(session.turn, self._options)
        self._lent: dict[str, tuple[Any, Any]] = {}
        self._twins: dict[int, Any] = {}  # by the id of a value that the code was given
        self._value: Any = None
        self._command: Command[Any] | None = None  # which the flow has to pass on

    def copy(self, value: Any) -> Any:
        return self._session.copies.of(value)

    def lend(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Copies, of which it is noted whether the code changes them in place."""
        self._lent = {name: (value, self.copy(value)) for name, value in values.items()}
        return {name: twin for name, (_, twin) in self._lent.items()}

    def state(self, input: Any, watch: bool) -> Any:
        """A copy of a node's input. LangGraph keeps what a node changes in place in its state."""
        given, channels = self.copy(input), private.channels_of(self._work.config)
        twins = given if isinstance(given, dict) else fields_of(given) or {}
        for name, value in self._work.given.items():
            if isinstance(channel := channels.get(name), Replayable) and channel.holds(value):
                self._twins[id(value)] = twins[name]
                self._lent |= {name: (value, twins[name])} if watch else {}
        return given

    def _for_edges(self, value: Any) -> Any:
        """The value as the node has left it. A reducer may work on this in place."""
        twin = self._twins.get(id(value), value)
        return copy(twin) if id(value) in self._twins and type(twin) is list else self.copy(twin)

    async def run(self, resume: Resumption | None) -> Any:
        try:
            with self._recorder.raising():
                stopped = await self._interrupted(resume)
            ended = stopped or self._finished()
        except Declined as declined:
            ended = {"raised": describe(declined.__cause__ or declined)}
        except Exception as error:
            # That middleware only reads the answer, and has no schema for a batch of decisions.
            misread = self._work.name.startswith("HumanInTheLoopMiddleware.")
            if not (resume and (misread or is_invalid_resume(error))):
                raise
            ended = {"invalid": shown(str(error))}
        if self._recorder.digests:
            ended["recorded"] = self._recorder.digests
        if ended.keys() == {"value"} and is_plain(ended["value"]):
            return ended["value"]
        has_acted = ended.keys().isdisjoint({"interrupts", "invalid", "raised"})
        has_undo = "undo" in self._options
        return Native(ended, shown(self._value) if has_undo else None, declined=not has_acted)

    def _finished(self) -> dict[str, Any]:
        if self._command:
            return {"command": encode(self._command)}
        if self._work.writers is None:
            ended = {"value": encode(self._value, or_repr=self._work.or_repr)}
        else:
            write = partial(encode, given=self._work.given)
            ended = {"writes": [[name, write(value)] for name, value in self.writes]}
            if changed := {name: write(value) for name, value in self._changed().items()}:
                ended["changed"] = changed
        return ended | ({"refused": why} if (why := self._unsupported()) else {})

    def _unsupported(self) -> str | None:
        if any(isinstance(value, Send) and value.timeout for _, value in self.writes):
            return "made a Send with a timeout. Give the timeout to the node that it is sent to."
        if self._session.context_has_changed:
            return "changed the context, which is not logged. Keep that value in the state."
        if self._work.writers is None and (name := next(iter(self._changed()), None)):
            return f"changed {name!r} in place, which is not logged. Return the new value."
        return None

    def _changed(self) -> dict[str, Any]:
        """In place, short of those values that a write replaces anyway."""
        channels = private.channels_of(self._work.config)
        written = {name for name, _ in self.writes if name in self._lent}
        replaced = {name for name in written if name in channels and channels[name].is_last_value}
        return {
            n: new
            for n, (old, new) in self._lent.items()
            if n not in replaced and not same(old, new)
        }

    async def _interrupted(self, resume: Resumption | None) -> dict[str, Any] | None:
        """Runs the code. Gives the questions that it has stopped at, if any."""
        work, saved = self._work, decode(resume.saved) if resume else {}
        saver, answered = checkpoints.saver_with(saved, self.copy), saved.get("answered", [])
        own = private.own_task(work.config, saver, answered, resume.answers if resume else None)
        own["thread_id"] = saved.get("thread", own["thread_id"])  # a fork has another
        callbacks = [*work.callbacks, self._recorder]
        config: Any = {**work.config, "configurable": own, "callbacks": callbacks}
        tasks, interrupts = InnerTasks(config), []
        own[private.CALL] = tasks.call
        try:
            try:
                timed = partial(as_graph, self._enter, "timed", timeout=work.timeout)
                with watched(config, self._recorder):
                    await (timed if work.timeout else self._enter)(config)
            except GraphInterrupt as stop:
                interrupts += stop.args[0]
            interrupts += await tasks.interrupts()
        finally:
            tasks.cancel()
        if not interrupts:
            return None
        saved = checkpoints.contents(saver) | {"answered": answered, "thread": own["thread_id"]}
        asked = {each.id: shown(each.value) for each in interrupts}
        return {"interrupts": asked, "saved": encode(saved)}

    async def _enter(self, config: RunnableConfig) -> None:
        own, work = config["configurable"], self._work
        send = own[private.SEND]

        def write(writes: Writes) -> None:
            send([each for each in writes if each[0] == private.RESUME])
            self.writes += [each for each in writes if each[0] != private.RESUME]

        own[private.SEND] = write
        own |= private.readers(work.config, self.writes, self._for_edges)
        try:
            self._value = await work.run(self, config)
        except ParentCommand as raised:
            command = raised.args[0]
            if command.graph not in (own[private.NAMESPACE], work.name):
                self._command = replace(command, graph=Command.PARENT)
            elif work.writers is None:  # it is for the node that this tool runs in
                self._command = replace(command, graph=None)
            else:
                for writer in work.writers:
                    await writer.ainvoke(command, config)
