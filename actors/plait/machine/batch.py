"""One commit's requests, applied to the rows that it has locked.

Each goes through its guard and becomes an event, which changes the rows. What the event means for a
limit, a mailbox, a parent or a child is logged with it, so no crash can fall between the two.
"""

from typing import NamedTuple

from msgspec.structs import replace

from plait.machine import children, transitions, waits
from plait.machine.keys import KeyIndex
from plait.machine.limits import Lanes
from plait.machine.restores import inherited
from plait.machine.rows import End, Rows, RunRow, StepRow
from plait.protocol import records, requests
from plait.protocol.events import Event, chain_event
from plait.protocol.names import SEPARATOR, UNDO, derived_nonce, split_ref, step_ref
from plait.protocol.records import Record
from plait.protocol.requests import Entry, Refusal, Refused, require

# Their writers log one in each run of a family, so no parent needs to be told.
_EACH_FOR_ITSELF = ("seal", "erasure", "handover", "arrival", "restore")


class Receipt(NamedTuple):
    event: Event | None  # None if it was refused
    refusal: Refusal | None = None
    rows: Rows | None = None  # its run's, as the commit left them


class Batch:
    def __init__(self, now: float) -> None:
        self.now = now
        self.runs: dict[str, Rows] = {}
        self.lanes, self.keys = Lanes(), KeyIndex()
        self.signal_ids: set[str] = set()  # that have been seen before
        # What is to be written:
        self.events: list[tuple[Event, int]] = []
        self.changed_runs: dict[str, RunRow] = {}
        self.changed_steps: dict[tuple[str, str], StepRow] = {}
        self.new_signal_ids: list[str] = []
        self.copies: list[tuple[str, str]] = []  # a fork, and the nonce of a run that it copies
        self.restored: dict[str, bool] = {}  # runs that gained, or lost, the mark of a restore
        self.put_off: set[tuple[str, str | None]] = set()  # stalled steps and runs
        self.ended: list[tuple[RunRow, End]] = []
        self._last: dict[str, tuple[int, int]] = {}

    def load_step(self, run: str, step: StepRow) -> None:
        self.runs[run].steps[step.id] = step
        self.lanes.load(run, step)

    def add(self, entry: Entry) -> Receipt:
        rows = self.runs.get(entry.request.run) or Rows(RunRow(entry.request.run))
        try:
            event = self._guarded(rows, entry)
        except Refused as refused:
            return Receipt(None, refused.refusal)
        for run in requests.runs_of(entry.request):
            child: Rows | None = self.runs[run]
            while child and SEPARATOR in child.run.id and event.type not in _EACH_FOR_ITSELF:
                child = self._report(child, entry)
        return Receipt(event, None, rows)

    def replay(self, rows: Rows, event: Event, token: int = 0) -> None:
        """Add an event that has passed its guard, here or in another log."""
        if event.type == "fork":
            self.copies.append((event.run, rows.run.nonce))
        marked = rows.run.marked
        transitions.apply(rows, event)
        self.keys.note(rows, event)
        if rows.run.marked != marked:
            self.restored[event.run] = not marked
        self.events.append((event, token))

    def _guarded(self, rows: Rows, entry: Entry) -> Event:
        request, run, step = entry.request, rows.run, requests.step_of(entry.request)
        if entry.follows:
            require(entry.follows == self._last.get(run.id), "stale")
        node = attempt = mark = None
        require((once := requests.once_of(request)) not in self.signal_ids or run.away, "duplicate")
        record = transitions.guard(rows, entry, self.runs, self.now)
        match request:
            case requests.OutcomeRequest():
                node, attempt = request.node, request.attempt
            case requests.ClaimRequest() if isinstance(record, records.Claim) and not record.check:
                self._take_place(run.id, rows.steps[request.due.step])
            case requests.SignalRequest():
                node = request.mailbox
            case requests.KeepRequest():
                self.keys.require_as_seen(request)
                node = request.node
            case requests.QuestionRequest():
                self.keys.require_as_seen(request)
            case requests.StartRequest(parent=due) if isinstance(record, records.Start):
                mark = request.mark
                if due:
                    mark = (parent := self._parent(run)).due(due, self.now).mark
                    nonce = derived_nonce(parent.run.nonce, due.step)
                    tenant, priority = parent.run.tenant, parent.run.priority
                    record = replace(record, nonce=nonce, tenant=tenant, priority=priority)
            case requests.CancelRequest(parent=requests.Due() as due):
                for restore in inherited(run, self._parent(run).due(due, self.now).mark):
                    self._log(rows, entry, restore)
            case requests.StallRequest():
                self._put_off(rows, step)
            case requests.ForkRequest():
                self._copy(rows, request.history)
        if once:
            self.signal_ids.add(once)
            self.new_signal_ids.append(once)
        self.runs[run.id] = rows
        event = self._log(rows, entry, record, step, entry.payload, node, attempt)
        for restore in inherited(run, mark) if mark else ():
            self._log(rows, entry, restore)
        if isinstance(request, requests.QuestionRequest):
            for each in waits.sequels(rows, request, event):
                self._log(self.runs[each.run], entry, *each[1:], event.node)
        return event

    def _log(
        self,
        rows: Rows,
        cause: Entry,
        record: Record,
        step_id: str | None = None,
        payload: bytes = b"",
        node: str | None = None,
        attempt: int | None = None,
    ) -> Event:
        run, end = rows.run, _known_end(rows.run)
        if step := rows.steps.get(step_id or ""):
            node, attempt = step.node, attempt or step.attempt
        about = (self.now, cause.actor, node, step_id, attempt)
        event = chain_event(run.id, run.seq + 1, record, *about, payload, run.head)
        self.replay(rows, event, cause.token)
        self.changed_runs[run.id], self._last[run.id] = run, (cause.token, run.seq)
        if run.end and _known_end(run) not in (None, end):
            self.ended.append((run, run.end))
        touched = list(rows.touched.values())
        for step in touched:
            self.changed_steps[run.id, step.id] = step
            if step.lanes:
                self.lanes.leave(run.id, step)
        if event.type in ("decision", "calls", "cancel", "pause", "resume", "retry"):
            for step in list(rows.steps.values()) if event.type == "retry" else touched:
                if step.child and step.id in rows.steps:
                    self._pass_down(rows, step, event, cause)
        if event.type in ("question", "signal", "resume", "retry"):
            for step, delivery in waits.deliveries(rows, event):
                self._log(rows, cause, delivery, step.id)
        return event

    def _pass_down(self, parent: Rows, step: StepRow, event: Event, cause: Entry) -> None:
        child = self.runs.get(step_ref(parent.run.id, step.id.removesuffix(UNDO)))
        if child is not None:  # or else it was not loaded, so this request does not bear on it
            why = b"" if event.type in ("decision", "calls") else event.payload_bytes  # a person's
            for order in children.orders(parent, step, child, event.record):
                self._log(
                    child, cause, order, payload=b"" if isinstance(order, records.Restore) else why
                )
            self._report(child, cause)

    def _report(self, child: Rows, cause: Entry) -> Rows | None:
        """Tell a parent of its child's new status. Returns the parent, if there was news."""
        parent = self.runs.get(split_ref(child.run.id)[0])
        if parent is None or not (news := children.report(child, parent)):
            return None
        self._log(parent, cause, news[1], news[0].id)
        return parent

    def _parent(self, child: RunRow) -> Rows:
        require((parent := split_ref(child.id)[0]) in self.runs, "unknown_run")
        return self.runs[parent]

    def _take_place(self, run: str, step: StepRow) -> None:
        if step.lanes and not self.lanes.enter(run, step, self.now):
            self.changed_steps[run, step.id] = step
            raise Refused("limited")

    def _put_off(self, rows: Rows, step: str | None) -> None:
        self.put_off.add((rows.run.id, step))
        self.changed_runs[rows.run.id] = rows.run
        if step is not None:
            self.changed_steps[rows.run.id, step] = rows.steps[step]
        require(rows.run.stall is None, "duplicate")

    def _copy(self, rows: Rows, history: list[Event]) -> None:
        """A fork's log explains it whole, so it begins with the same events in its own chain."""
        run = rows.run
        for old in history:
            record = records.Seal(ignored=True) if old.type == "seal" else old.record
            about = (old.time, old.actor, old.node, old.step, old.attempt)
            self.replay(
                rows, chain_event(run.id, old.seq, record, *about, old.payload_bytes, run.head)
            )


def _known_end(run: RunRow) -> End | None:
    """A cancel ends its run once nothing is left to decide, or a router has read it."""
    unread = run.end == "cancelled" and run.control > run.read
    return None if unread or run.erased else run.end
