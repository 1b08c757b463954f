"""The inside of a step: the user's code, as the only node of a graph of its own.

LangGraph then sees to whatever that code starts: subgraphs, tasks, interrupts and timeouts. At an
interrupt that graph's checkpoints are logged, so what had finished inside is not done again.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import ParentCommand, is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import StreamProtocol
from langgraph.types import Command, Send, TimeoutPolicy

from plait.adapters.errors import describe
from plait.adapters.langgraph import private
from plait.adapters.langgraph.copies import same
from plait.adapters.langgraph.models import Recorder
from plait.adapters.langgraph.private import PregelNode, Writes
from plait.adapters.langgraph.session import Async, Session
from plait.adapters.langgraph.values import decode, encode, is_plain, shown
from plait.adapters.steps import Arguments, Native

_BEGIN: Final = "__begin__"
_SAVED: Final = ("writes", "blobs", "transcripts", "transcript_entries")
SILENT: Final = StreamProtocol(lambda _: None, set())  # with it, a graph keeps the given writer


class Declined(Exception):
    """Its cause is an error that is meant for the model, from a tool that did not act."""


class _ForItsNode(Exception):
    """A graph that a tool has invoked gives a command to the node that the tool runs in."""


@dataclass(frozen=True)
class Work:
    """A node, a tool call or a task."""

    name: str
    run: Callable[["Body", RunnableConfig], Awaitable[Any]]
    config: RunnableConfig  # of its task in the flow
    callbacks: Sequence[Any]
    kind: str = "tool"
    arguments: Arguments = field(default_factory=dict)
    writers: Sequence[Any] | None = None  # a node's; its result is then what they write
    timeout: TimeoutPolicy | None = None
    or_repr: bool = False


@dataclass(frozen=True)
class Resume:
    checkpoints: Any
    answers: dict[str, Any]  # by the interrupt's id


@dataclass(frozen=True)
class _Copying:
    """Most checkpoints are thrown away, so they are not serialised until there is an interrupt."""

    copy: Callable[[Any], Any]

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "", self.copy(obj)

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return self.copy(data[1])


class Body:
    """One attempt."""

    def __init__(self, session: Session, work: Work, edited: Arguments | None) -> None:
        self.edited = edited  # by the person who approved it
        self.writes: Writes = []
        self._session, self._work = session, work
        self._recorder = Recorder(session.turn)
        self._saver = InMemorySaver(serde=_Copying(self.copy))
        self._lent: dict[str, tuple[Any, Any]] = {}
        self._value: Any = None

    def copy(self, value: Any) -> Any:
        return self._session.copies.of(value)

    def lend(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Copies, of which it is noted whether the code changes them in place."""
        self._lent = {name: (value, self.copy(value)) for name, value in values.items()}
        return {name: twin for name, (_, twin) in self._lent.items()}

    async def run(self, resume: Resume | None) -> Any:
        ended = await self._ending(resume)
        if self._recorder.digests:
            ended["recorded"] = self._recorder.digests
        if ended.keys() == {"value"} and is_plain(ended["value"]):
            return ended["value"]
        declined = not ended.keys().isdisjoint({"interrupts", "invalid", "raised"})
        has_undo = "undo" in self._session.turn.steps.options.get(self._work.name, ())
        return Native(ended, shown(self._value) if has_undo else None, declined)

    async def _ending(self, resume: Resume | None) -> dict[str, Any]:
        try:
            output = await self._invoke(resume)
        except Declined as declined:
            return {"raised": describe(declined.__cause__ or declined)}
        except _ForItsNode as raised:
            return {"command": encode(replace(raised.args[0], graph=None))}
        except ParentCommand as raised:
            return {"command": encode(replace(raised.args[0], graph=Command.PARENT))}
        except Exception as error:
            if resume and is_invalid_resume(error):
                return {"invalid": shown(str(error))}
            raise
        if interrupts := isinstance(output, dict) and output.get(private.INTERRUPT):
            asked = {each.id: shown(each.value) for each in interrupts}
            return {"interrupts": asked, "checkpoints": self._checkpoints()}
        if self._work.writers is None:
            ended = {"value": encode(self._value, or_repr=self._work.or_repr)}
        else:
            ended = {"writes": [[name, encode(value)] for name, value in self.writes]}
        return ended | ({"refused": why} if (why := self._unsupported()) else {})

    def _unsupported(self) -> str | None:
        if any(isinstance(value, Send) and value.timeout for _, value in self.writes):
            return "made a Send with a timeout. Give the timeout to the node that it is sent to."
        written = {name for name, _ in self.writes}
        for name, pair in self._lent.items():
            if name not in written and not same(*pair):
                return f"changed {name!r} in place, which is not logged. Return the new value."
        return None

    async def _invoke(self, resume: Resume | None) -> Any:
        work, outer = self._work, self._work.config
        node = PregelNode(
            channels=_BEGIN,
            triggers=[_BEGIN],
            writers=list(work.writers or ()),
            metadata=dict(outer["metadata"]),
            timeout=work.timeout,
        )
        node.node = Async(self._enter)
        graph: Pregel[Any, Any, Any, Any] = Pregel(
            name=work.name,
            nodes={"step": node},
            channels={_BEGIN: EphemeralValue(bool)},
            input_channels=_BEGIN,
            output_channels=[_BEGIN],
            trigger_to_nodes={_BEGIN: ["step"]},
            checkpointer=self._saver,
            auto_validate=False,
        )
        given = outer["configurable"]
        own = {key: value for key, value in given.items() if not private.is_own_key(key)}
        own |= {key: given[key] for key in (private.RUNTIME, private.NODE_ERROR) if key in given}
        config: Any = {
            "configurable": own | {private.STREAM: SILENT},
            "callbacks": [*work.callbacks, self._recorder],
            "tags": outer.get("tags"),
            "recursion_limit": outer.get("recursion_limit"),
        }
        if resume:
            self._restore(resume.checkpoints)
        var_child_runnable_config.set(None)  # which is still the flow's
        input: Any = Command(resume=resume.answers) if resume else True
        return await graph.ainvoke(input, config, durability="exit")

    async def _enter(self, _: Any, config: Any) -> None:
        """The code gets this graph's task, but for the state, which is that of the user's graph."""
        own, outer = config["configurable"], self._work.config
        send, runtime = own[private.SEND], outer["configurable"][private.RUNTIME]

        def write(writes: Writes) -> None:
            send([each for each in writes if each[0] == private.RESUME])
            self.writes += [each for each in writes if each[0] != private.RESUME]

        own[private.SEND], own[private.DURABILITY] = write, "async"
        own[private.READ] = private.reader(outer, self.writes, lambda each: each.twin(self.copy))
        own[private.RUNTIME] = own[private.RUNTIME].override(
            execution_info=runtime.execution_info, previous=runtime.previous
        )
        var_child_runnable_config.set(config)
        try:
            self._value = await self._work.run(self, config)
        except ParentCommand as raised:
            if raised.args[0].graph != own[private.NAMESPACE] or self._work.writers is not None:
                raise
            raise _ForItsNode(raised.args[0]) from None

    def _checkpoints(self) -> Any:
        saved = {name: dict(getattr(self._saver, name)) for name in _SAVED}
        threads = {thread: dict(each) for thread, each in self._saver.storage.items()}
        return encode(saved | {"storage": threads})

    def _restore(self, checkpoints: Any) -> None:
        saved = decode(checkpoints)
        for name in _SAVED:
            getattr(self._saver, name).update(saved[name])
        for thread, each in saved["storage"].items():
            self._saver.storage[thread].update(each)
