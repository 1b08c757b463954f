"""One transaction's appends, applied to the rows that it has locked.

A run and its descendants share one lock. So what an append means for a parent, a child or a
mailbox is logged with it, and no crash can fall between the two.
"""

from typing import Final

from plait.machine.guards import GUARDS, can_resume, can_retry, check_admits, due_step, require
from plait.machine.restores import presumed_lost
from plait.machine.rows import LaneRow, Mark, RunRow, StepRow
from plait.machine.transitions import Rows
from plait.protocol.events import Data, Event, EventType, chain_event
from plait.protocol.names import SEPARATOR, UNDO, derived_nonce, split_ref, step_ref
from plait.protocol.requests import Append, Place, Receipt, Refused

STALL_RECHECK: Final = 5.0  # seconds until code that did not fit a run is offered it again
# Their writers append one to each run of a family, so no parent needs to be told.
_EACH_FOR_ITSELF: Final = ("seal", "erasure", "handover", "arrival", "restore")


class Batch:
    def __init__(self, now: float) -> None:
        self.now = now
        self.runs: dict[str, Rows] = {}
        self.lanes: dict[str, LaneRow] = {}
        self.marks: set[str] = set()  # the signal ids that have been seen
        # What is to be written:
        self.events: list[tuple[Event, int]] = []
        self.changed_runs: dict[str, RunRow] = {}
        self.changed_steps: dict[tuple[str, str], StepRow] = {}
        self.new_marks: list[str] = []
        self.copies: list[tuple[str, str]] = []  # a fork, and the nonce of a run that it copies
        self.restored: dict[str, bool] = {}  # runs that gained, or lost, the mark of a restore
        self.limited: dict[tuple[str, str], str] = {}  # steps that now wait for a lane
        self.put_off: set[tuple[str, str | None]] = set()  # stalled steps and runs
        self.freed: list[str] = []
        self._occupying: set[tuple[str, str]] = set()
        self._last: dict[str, Place] = {}

    def load_step(self, run: str, step: StepRow) -> None:
        self.runs[run].steps[step.id] = step
        if step.lanes and step.occupies_lanes:
            self._occupying.add((run, step.id))

    def append(self, append: Append) -> Receipt:
        rows = self.runs.get(append.run) or Rows(RunRow(append.run))
        try:
            event = self._guarded(rows, append)
        except Refused as refused:
            return Receipt(None, refused.refusal)
        if SEPARATOR in append.run and append.type not in _EACH_FOR_ITSELF:
            parent = self._report(rows, append)
            while parent:
                parent = self._report(parent, append)
        return Receipt(event, None, rows)

    def _guarded(self, rows: Rows, append: Append) -> Event:
        check_admits(rows.run, append.type)
        if append.follows and append.follows != self._last.get(append.run):
            raise Refused("stale")
        if (mark := append.needs.get("mark")) in self.marks:
            raise Refused("duplicate")
        type, data = append.type, GUARDS[append.type](rows, append, self.now)
        inherited: Mark | None = append.needs.get("restored")  # a tick's, from its schedule
        if type in ("start", "cancel") and "turn" in append.needs:  # asked by a parent's step
            parent, step_id = split_ref(append.run)
            step_id += UNDO if type == "cancel" else ""
            require(parent in self.runs, "unknown_run")
            inherited = due_step(self.runs[parent], step_id, append.needs, self.now).mark
            if type == "start":
                data = {**data, "nonce": derived_nonce(self.runs[parent].run.nonce, step_id)}
            else:
                self._inherit(rows, inherited, append)
        elif type == "claim" and "check" not in data:
            step = rows.steps[append.step or ""]
            # A transactional tool's tables may not have gone back with the log.
            effect = "once" if "transactional" in append.needs else data["effect"]
            if step.unaccounted and effect != "none":
                type, data = "outcome", presumed_lost(step, effect)
            elif step.yields_to in rows.run.mail and not step.unsure:
                type, data = "outcome", {"turn": step.turn, "result": "yielded"}
            else:
                self._enter_lanes(append.run, step)
        elif type == "stall":
            self._put_off(rows, append)
        elif type == "fork":
            origin = self.runs.get(data["run"])  # it may have been erased since it was read
            require(not (origin and origin.run.erased), "erased")
            self._copy(rows, append.needs["history"])
        if mark:
            self.marks.add(mark)
            self.new_marks.append(mark)
        self.runs[append.run] = rows
        event = self._log(rows, append, type, append.step, data, append.payload_bytes)
        if type == "start":
            self._inherit(rows, inherited, append)
        return event

    def _inherit(self, rows: Rows, mark: Mark | None, cause: Append) -> None:
        """Mark a run that begins, or begins to undo, as it may already have in the lost time."""
        if mark and not rows.run.mark:
            self._log(rows, cause, "restore", None, {"mark": mark})

    def _log(
        self,
        rows: Rows,
        cause: Append,
        type: EventType,
        step_id: str | None,
        data: Data,
        payload: bytes = b"",
    ) -> Event:
        run = rows.run
        node, attempt = cause.needs.get("node"), cause.needs.get("attempt")
        if step := rows.steps.get(step_id or ""):
            node = step.node
            attempt = attempt if attempt and type == cause.type else step.attempt
        seq, now = run.seq + 1, self.now
        event = chain_event(
            run.id, seq, type, now, cause.actor, node, step_id, attempt, data, payload, run.head
        )
        self._apply(rows, event)
        self.events.append((event, cause.token))
        self.changed_runs[run.id], self._last[run.id] = run, (cause.token, seq)
        touched = list(rows.touched.values())
        for step in touched:
            self.changed_steps[run.id, step.id] = step
            if step.lanes:
                self._leave_lanes(run.id, step)
        if type in ("decision", "cancel", "pause", "resume", "retry"):
            for step in list(rows.steps.values()) if type == "retry" else touched:
                if step.child and step.id in rows.steps:
                    self._pass_down(rows, step, type, cause)
        if type in ("question", "signal", "resume", "retry"):
            self._deliver_mail(rows, event, cause)
        return event

    def _apply(self, rows: Rows, event: Event) -> None:
        marked = rows.run.marked
        rows.apply(event)
        if rows.run.marked != marked:
            self.restored[event.run] = not marked

    def _copy(self, rows: Rows, history: list[Event]) -> None:
        """A fork's log explains it whole, so it begins with the same events in its own chain."""
        for old in history:
            fields = (old.seq, old.type, old.time, old.actor, old.node, old.step, old.attempt)
            data = {"ignored": True} if old.type == "seal" else old.data  # it signs another chain
            event = chain_event(rows.run.id, *fields, data, old.payload_bytes, rows.run.head)
            self.restore(rows, event)
        self.copies.append((rows.run.id, rows.run.nonce))

    def restore(self, rows: Rows, event: Event) -> None:
        """Add an event that was guarded when it was first logged."""
        if event.type == "fork":
            self.copies.append((event.run, rows.run.nonce))
        self._apply(rows, event)
        self.events.append((event, 0))

    def _pass_down(self, parent: Rows, step: StepRow, type: EventType, cause: Append) -> None:
        """Stop a child, or let it go on, with its parent."""
        child = self.runs.get(step_ref(parent.run.id, step.id.removesuffix(UNDO)))
        if child is None:  # not loaded, so this append does not bear on it
            return
        run, undo = child.run, parent.run.undo
        payload = cause.payload_bytes if cause.type == type != "decision" else b""
        if type == "retry" and can_retry(child):
            self._log(child, cause, "retry", None, {}, payload)
        elif step.abandoned:
            if not run.undo and (undo or run.end in (None, "failed")):
                self._inherit(child, step.mark if undo else None, cause)
                self._log(child, cause, "cancel", None, {"undo": True} if undo else {}, payload)
        elif run.end is None and step.held and not run.paused:
            self._log(child, cause, "pause", None, {}, payload)
        elif type in ("resume", "retry") and not step.held and can_resume(child):
            self._log(child, cause, "resume", None, {}, payload)
        self._report(child, cause)

    def _report(self, child: Rows, cause: Append) -> Rows | None:
        """Tell a parent of its child's new status. Returns the parent, if there was news."""
        parent_id, step_id = split_ref(child.run.id)
        parent = self.runs.get(parent_id)
        step = parent and (parent.steps.get(step_id + UNDO) or parent.steps.get(step_id))
        if not parent or not step:
            return None
        report = child.run.report
        if report == step.child:
            return None
        # The hash binds the child's log into its parent's, and so under its parent's seals.
        data = {"run": child.run.id, "status": report, "head": child.run.head.hex()}
        tell = {"tell": True} if step.tell and report == "in_doubt" else {}
        self._log(parent, cause, "child", step.id, {**data, **tell})
        return parent

    def _deliver_mail(self, rows: Rows, event: Event, cause: Append) -> None:
        mail = rows.run.mail
        if event.data.get("drain"):
            mailbox = event.data["mailbox"]
            self._take(rows, rows.steps[event.step or ""], mail.get(mailbox, 0), cause)
        elif mail:
            takers = [step for step in rows.steps.values() if step.mailbox in mail]
            for step in sorted(takers, key=lambda step: step.asked):
                listening = step.phase == "waiting" and not step.held
                if listening and step.mailbox in mail and (step.due is None or self.now < step.due):
                    self._take(rows, step, 1, cause)
            for step in list(rows.steps.values()):
                if step.yields_to in mail and step.phase == "waiting" and not step.held:
                    data = {"turn": step.turn, "result": "yielded"}
                    self._log(rows, cause, "outcome", step.id, data)

    def _take(self, rows: Rows, step: StepRow, count: int, cause: Append) -> None:
        unchecked = {"unchecked": True} if count and not step.exact else {}
        data = {"mailbox": step.mailbox, "count": count, **unchecked}
        self._log(rows, cause, "take", step.id, data)

    def _enter_lanes(self, run: str, step: StepRow) -> None:
        if not step.lanes or (run, step.id) in self._occupying:
            return
        for key, *limits in step.lanes:
            lane = self.lanes[key]
            lane.concurrency, lane.rate, lane.period = limits
            if lane.room(self.now) <= 0:
                self.limited[run, step.id] = key
                self.changed_steps[run, step.id] = step
                raise Refused("limited")
        self._occupying.add((run, step.id))
        for key, *_ in step.lanes:
            lane = self.lanes[key]
            lane.busy += 1
            if lane.rate is not None:
                lane.starts = [*(t for t in lane.starts if t > self.now - lane.period), self.now]

    def _leave_lanes(self, run: str, step: StepRow) -> None:
        self.limited.pop((run, step.id), None)
        if (run, step.id) in self._occupying and not step.occupies_lanes:
            self._occupying.remove((run, step.id))
            for key, *_ in step.lanes:
                self.lanes[key].busy -= 1
                self.freed.append(key)

    def _put_off(self, rows: Rows, append: Append) -> None:
        self.put_off.add((append.run, append.step))
        self.changed_runs[append.run] = rows.run
        if append.step is not None:
            self.changed_steps[append.run, append.step] = rows.steps[append.step]
        require(rows.run.stall is None, "duplicate")
