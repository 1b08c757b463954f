"""`conversation`: a run's messages, read from its log, wherever the run stopped."""

import asyncio
from collections.abc import Iterator
from typing import Any, Final

from plait.agents.loop import endings, format_1
from plait.agents.loop.endings import THINK, not_run, tool_key
from plait.agents.loop.toolbox import step_name
from plait.agents.loop.vetting import Vetted
from plait.agents.messages import (
    INTERRUPTED,
    Message,
    ToolCall,
    as_messages,
    open_calls,
    said,
    with_results,
)
from plait.client import Run
from plait.graph.flows.rounds import round_call_id
from plait.machine.fold import Fold
from plait.machine.journal import Journal
from plait.machine.rows import StepRow
from plait.protocol.errors import InvalidValue
from plait.protocol.events import Event
from plait.protocol.files import as_file, is_file
from plait.protocol.names import ROOT, nested_id, outer_id
from plait.protocol.records import Conversion

_NOT_STARTED: Final = "Not run: it was cancelled before it started."
_CUT_SHORT: Final = "It was cancelled before it returned. It changed nothing."
_PATIENCE: Final = 5  # seconds; the worker that was streaming may be dead
_POLL: Final = 0.05


async def conversation(run: Run[Any]) -> list[Message]:
    """Return an agent's messages for starting another run, even after a cancel or a failure.

    Every tool call in them has a result, which says what is known about it. They include messages
    that the model has not seen yet, and any text that was streamed before a cancel, which is marked
    `incomplete`.
    """
    log = _Log(run.id)
    await log.read(run)
    state = log.fold.state
    if not {"messages", "inbox", "setup"} <= state.keys():
        raise InvalidValue(
            f"Run {run.id!r} is not an agent's. If the agent is its child, give the child's run."
        )
    messages = [*state["messages"], *state.get("unguarded", ())]
    known = {message.get("tool_call_id"): message for message in log.results()}
    messages += [known.get(c["id"]) or not_run(c, INTERRUPTED) for c in open_calls(messages)]
    # Once the model has seen the input, a field of this name can only be the user's own.
    files = () if state["setup"].get("tools") is not None else state.get("files")
    attached = [as_file(each) for each in files if is_file(each)] if isinstance(files, list) else []
    messages += said(state["prompt"], attached, state["inbox"])
    if text := log.streamed():
        messages.append({"role": "assistant", "content": text, "incomplete": True})
    for _, patch in log.fold.mail.get("message", ()):
        messages += said(None, [], [each for _, _, sent in patch for each in sent])
    return as_messages(with_results(messages))


class _Log:
    def __init__(self, run: str) -> None:
        self.fold, self._events = Fold(run), list[Event]()
        self._flow, self._journal = "", Journal("", {})  # a fold forgets it when the flow ends

    async def read(self, run: Run[Any]) -> None:
        """What was streamed is logged a moment after a cancel, once its worker hears of it."""
        for _ in range(int(_PATIENCE / _POLL)):
            for event in await run.events(self.fold.run.seq):
                self._events.append(event)
                self.fold.apply(event)
                if isinstance(record := event.record, Conversion):  # its flow may end at once
                    self._flow = record.step
                    self._journal = Journal.converted(record, event.payload, {})
                self._flow, self._journal = next(
                    iter(self.fold.flows.items()), (self._flow, self._journal)
                )
            steps = self.fold.steps.values()
            if not (
                self.fold.run.end and any((s.node, s.phase) == ("think", "claimed") for s in steps)
            ):
                return
            await asyncio.sleep(_POLL)

    def results(self) -> Iterator[Message]:
        """Of the last turn's calls."""
        if thought := self._journal.calls.get(self._step(THINK)):
            for index, call in enumerate(thought.result or ()):
                yield self._result(call, tool_key(index))
        elif not self._flow and "calls" in self.fold.state:
            for old, strand in format_1.strands_of(self.fold):
                if strand is None:
                    yield not_run(old, _NOT_STARTED)
                    continue
                own = [each for each in self._events if outer_id(each.step or "") == strand.id]
                step = format_1.open_step(self.fold, strand)
                yield format_1.known_result(old, strand) or _unfinished(old, step, own)

    def streamed(self) -> str | None:
        root = self.fold.strands[ROOT]
        step = self._step(THINK) if self._flow else nested_id(ROOT, root.numbered)
        outcomes = (
            e.payload for e in reversed(self._events) if (e.type, e.step) == ("outcome", step)
        )
        last = next(outcomes, {})
        text = last.get("streamed", "") if last.get("incomplete") else ""
        return text if text.strip() else None

    def _step(self, key: str) -> str:
        return round_call_id(self._flow, self._journal.round, key)

    def _result(self, call: Vetted, key: str) -> Message:
        journal, step = self._journal, self._step(key)
        if "told" in call or "mistake" in call:
            return call["told"] if "told" in call else not_run(call, call["mistake"])
        if logged := journal.calls.get(step):
            own = [each for each in self._events if each.step in (step, logged.call.was or step)]
            resolved = any(each.type == "resolution" and each.data["happened"] for each in own)
            if step in journal.ended or resolved or endings.written(logged):
                return endings.written(logged) or endings.unwritten(call, logged)
            return _unfinished(call, self.fold.steps.get(step), own)
        asked = [s for wait in ("approval", "escalation") if (s := step + wait) in journal.ended]
        why = asked and endings.why_not_approved(journal.calls[asked[-1]])
        return not_run(call, why or _NOT_STARTED)


def _unfinished(call: ToolCall, step: StepRow | None, events: list[Event]) -> Message:
    acting = step and (step.unsure or (step.phase == "claimed" and step.effect != "none"))
    if acting or any(each.type == "child" for each in events):
        return not_run(call, INTERRUPTED)
    name = step_name(call["name"])
    tried = [each for each in events if each.node == name and each.type in ("claim", "outcome")]
    if not tried or tried[-1].data.get("result") == "yielded":
        return not_run(call, _NOT_STARTED)
    error = tried[-1].payload.get("error")
    return not_run(call, f"It failed. {error}" if error else _CUT_SHORT)
