"""The journals of a run's flows, kept up to date as its events are folded."""

from collections.abc import Callable, Iterable

from plait.machine.journal import Journal, LoggedCall
from plait.machine.rows import Rows, StepRow
from plait.machine.steps import is_awaited
from plait.protocol import records
from plait.protocol.events import Data, Event
from plait.protocol.messages import View
from plait.protocol.names import UNDO, flow_of


class Journals(dict[str, Journal]):
    """By the flow's step. One stays while its flow is open, or a call of it needs its code."""

    def has(self, step: str) -> bool:
        """Whether this step is a flow, or belongs to one."""
        return (flow_of(step) or step) in self

    def call(self, step: str) -> LoggedCall | None:
        """The call that this step is, or undoes."""
        journal = self.get(flow_of(step))
        return journal.calls.get(step.removesuffix(UNDO)) if journal else None

    def note(self, rows: Rows, step: StepRow | None, event: Event, payload: Data) -> None:
        """What an event about this step adds. It has changed the rows already."""
        record = event.record
        if event.type in ("retry", "fork"):
            for each in self.values():
                each.retry()
        if step is None or (journal := self.get(flow_of(step.id) or step.id)) is None:
            return
        journal.size += len(event.payload_bytes)
        closed, failed = step.id not in rows.steps, isinstance(record, records.Outcome)
        if isinstance(record, records.Calls):
            journal.add(record, payload)
        elif step.kind == "flow":
            journal.raised |= failed and not closed
        elif step.duty == "node":
            logged = journal.calls[step.id]
            if isinstance(record, records.Answer):
                logged.result = payload.get("value")
            elif closed:
                logged.result, logged.facts = payload.get("result"), None
                logged.patch = payload.get("patch", []) if logged.call.deferred else []
            elif failed:
                logged.facts = payload.get("facts")
            if closed and is_awaited(step):
                journal.ended.append(step.id)

    def keep_views(self, rows: Rows, view: Callable[[StepRow], View | None]) -> None:
        """Before its strand moves on, keep what a flow saw that the last event has closed."""
        for step in rows.touched.values():
            if step.id in self and step.id not in rows.steps:
                self[step.id].last_view = view(step)

    def tidy(self, rows: Rows, undoable: str | None) -> None:
        """`undoable` is the step that the last event has made so."""
        for step in rows.touched.values():
            if (journal := self.get(flow := flow_of(step.id) or step.id)) is None:
                continue
            if step.abandoned and step.id in journal.calls:
                journal.calls[step.id].abandoned = True
            if step.id not in rows.steps and step.id != undoable:
                journal.needed.pop(step.id.removesuffix(UNDO), None)
            if journal.last_view and not journal.needed:
                del self[flow]

    def keep_only(self, steps: Iterable[str]) -> None:
        """For a fork, which has nothing of the old run's to undo."""
        wanted = set(steps)
        for flow, journal in list(self.items()):
            journal.needed = {step: None for step in journal.needed if step in wanted}
            if flow not in wanted:
                del self[flow]
