"""How each event changes a run's rows. The log and `fold` both go through here."""

from collections.abc import Callable
from typing import Final

from plait.machine.restores import diverge, remarked, step_mark, stronger
from plait.machine.rows import ENDS, RunRow, StepRow, copy_row
from plait.protocol.events import Data, Event, EventType, too_new

# How a turn can end, other than in "success".
UNKNOWN_RESULTS: Final = ("error", "timeout", "lost", "invalid")  # a tool may have acted
DEFINITE_RESULTS: Final = ("fail", "retry", "unstarted")  # it has not
LOSSES: Final = ("lost", "unstarted")
ANSWERS: Final = ("not_done", "unknown", "yielded", "interrupted")  # nothing went wrong

ALONE_AFTER: Final = 3  # deaths of its process, from which on a step runs with no other beside it


class Rows:
    """A run's row and its open steps: all of them, or those that an append needs."""

    __slots__ = ("run", "steps", "touched")

    def __init__(self, run: RunRow) -> None:
        self.run = run
        self.steps: dict[str, StepRow] = {}
        self.touched: dict[str, StepRow] = {}  # by the last event, closed steps included

    def copy(self, step_id: str | None) -> "Rows":
        """The run's row and one step's, to apply events to."""
        rows = Rows(run := copy_row(self.run))
        run.tally, run.opened, run.mail = run.tally.copy(), run.opened.copy(), run.mail.copy()
        if step_id in self.steps:
            rows.steps[step_id] = copy_row(self.steps[step_id])
        return rows

    def apply(self, event: Event) -> None:
        run = self.run
        run.seq, run.head, run.updated = event.seq, event.hash, event.time
        self.touched = {}
        if not event.data.get("ignored"):
            _TRANSITIONS[event.type](self, event)

    def put(self, step: StepRow) -> None:
        run = self.run
        stopped = run.paused or (run.end is not None and step.duty == "node")
        barred = step.abandoned or (run.end is not None and step.duty == "node")
        if barred and step.unsure and step.phase == "ready" and not step.check:
            # The repeat that would have settled it will not come, so the doubt has to show.
            step.phase, step.attempt = "ended", step.tried
        exempt = step.check or step.abandoned or step.duty == "hook"
        step.held = (run.away or (stopped and not exempt)) and step.phase in ("ready", "waiting")
        step.changed = run.seq
        self.steps[step.id] = step
        self._count(step, step.implies)
        if step.phase == "ended":
            run.input = run.seq

    def close(self, step: StepRow) -> None:
        del self.steps[step.id]
        step.phase, step.holder, step.lingering = "ended", None, []
        self._count(step, None)

    def abandon(self, step: StepRow) -> None:
        """Close a step, unless something of it may still act: that has to be seen to its end."""
        step.abandoned = True
        if step.child:
            step.phase, step.child, step.due = "waiting", "running", None
        elif step.phase != "claimed" and not step.unsure:
            return self.close(step)
        self.put(step)

    def review(self, *, abandon: bool = False) -> None:
        """The run has stopped or goes on, which bears on every step."""
        for step in list(self.steps.values()):
            if abandon and step.duty == "node":
                self.abandon(step)
            elif step.phase in ("ready", "waiting"):
                self.put(step)

    def _count(self, step: StepRow, status: str | None) -> None:
        self.touched[step.id] = step
        if status != step.counted:
            tally = self.run.tally
            if step.counted and (left := tally.pop(step.counted) - 1):
                tally[step.counted] = left
            if status:
                tally[status] = tally.get(status, 0) + 1
            step.counted = status


def _step_of(rows: Rows, event: Event) -> StepRow:
    return rows.steps[event.step or ""]


def _start(rows: Rows, event: Event) -> None:
    run, data = rows.run, event.data
    run.graph, run.version, run.shape = data["graph"], data["version"], data["shape"]
    run.nonce, run.start_at, run.deadline = data["nonce"], data.get("at"), data.get("deadline")
    run.created, run.input = event.time, event.seq


def _decision(rows: Rows, event: Event) -> None:
    run, data = rows.run, event.data
    run.decisions, run.read = data["number"], data["read"]
    run.shape = data.get("shape", run.shape)
    run.stall = run.start_at = None
    run.sealing = "seals" in data
    if data.get("more"):
        run.input = event.seq
    for move in data["moves"]:
        _move(rows, move, event)


def _move(rows: Rows, move: Data, event: Event) -> None:
    run, time = rows.run, event.time
    match move["do"]:
        case "step":
            step = StepRow(move["step"], move["node"], move["kind"], move["queue"], due=time)
            step.duty, step.lanes = move.get("duty", "node"), move.get("lanes", [])
            step.undoable, step.tell = "undoable" in move, "tell" in move
            step.yields_to = move.get("yields_to")
            if run.mark:
                step.mark, step.unaccounted = step_mark(step, run.mark), True
            rows.put(step)
        case "again":
            step = rows.steps[move["of"]]
            step.phase, step.due, step.queue = "ready", max(time, move["at"]), move["queue"]
            step.turn, step.check = step.turn + 1, "check" in move
            if not step.check:
                step.attempt, step.check_failures = step.attempt + 1, 0
            if "not_done" in move:
                step.unsure = []
            rows.put(step)
        case "doubt":
            step = rows.steps[move["of"]]
            step.phase, step.tell = "doubt", False
            rows.put(step)
        case "divert" | "close":
            rows.close(rows.steps[move["of"]])
            if move["do"] == "divert":
                diverge(run)
        case "join":
            if "abandon" in move:  # a race, which another strand may have won
                diverge(run)
            for loser in move.get("abandon", ()):
                if loser in rows.steps:
                    rows.abandon(rows.steps[loser])
        case "fail":
            _fail(rows, move)
        case "pause":
            run.paused = run.end is None
            rows.review()
        case "complete":
            run.end = "completed"
        case "unwound":
            run.unwinding, run.undo_failed = False, "undo_failed" in move
        case "fork" | "arrive":
            pass  # they change strands, and no row
        case other:
            raise too_new(event.run, event.seq, f"the move {other!r:.40}")


def _fail(rows: Rows, move: Data) -> None:
    run = rows.run
    if "of" in move:
        step = rows.steps[move["of"]]
        step.phase, step.unsure = "failed", []
        rows.put(step)
    if run.end is None:
        run.end, run.undo, run.paused = "failed", "undo" in move, False
        run.unwinding = run.undo or "tell" in move
        rows.review(abandon=run.undo)


def _claim(rows: Rows, event: Event) -> None:
    step = _step_of(rows, event)
    step.phase, step.holder, step.began = "claimed", event.actor, event.time
    if not step.check:
        step.effect, step.tried = event.data["effect"], step.attempt
    rows.run.stall = None
    rows.put(step)


def _outcome(rows: Rows, event: Event) -> None:
    step, data = _step_of(rows, event), event.data
    result = data["result"]
    if result == "success":
        return _succeed(rows, event)
    if result not in (*UNKNOWN_RESULTS, *DEFINITE_RESULTS, *ANSWERS):
        raise too_new(event.run, event.seq, f"the result {result!r:.40}")
    if data.get("late"):
        return _late_failure(rows, step, event)
    _end_turn(step, event, result)
    _count_death(step, event)
    if "restored" in data:  # it stands for a claim too, and is no fault of the step's
        step.effect, step.tried, step.began = data["effect"], step.attempt, event.time
    elif result in LOSSES:
        step.losses += 1
    elif result not in ANSWERS:
        step.check_failures += step.check
        step.failures += not step.check
    if result == "fail":
        step.unsure = []
    elif result in UNKNOWN_RESULTS and step.effect != "none" and not step.check:
        step.unsure, step.unsure_since = [*step.unsure, step.attempt], event.time
        step.unaccounted = False
        if data.get("lingers"):
            step.lingering = [*step.lingering, [step.turn, event.actor, step.attempt]]
    rows.put(step)


def _count_death(step: StepRow, event: Event) -> None:
    """A turn that ends by itself clears the step of suspicion."""
    deaths = step.check_deaths if step.check else step.deaths
    if "died" in event.data:
        deaths, step.survived = deaths + 1, event.time - step.began
    elif event.data["result"] not in LOSSES:
        deaths = 0
    if step.check:
        step.check_deaths = deaths
    else:
        step.deaths = deaths


def _late_failure(rows: Rows, step: StepRow, event: Event) -> None:
    """An attempt that was given up on has ended after all, and not in success."""
    result = event.data["result"]
    step.lingering = [entry for entry in step.lingering if entry[0] != event.data["turn"]]
    if event.attempt in step.unsure and not event.data.get("check"):
        if result in DEFINITE_RESULTS:
            step.unsure = [attempt for attempt in step.unsure if attempt != event.attempt]
        else:
            step.unsure_since = event.time  # it was alive until now, so the grace starts anew
        awaits_word = step.phase in ("doubt", "ended") or step.check
        if awaits_word and (not step.unsure or step.phase == "doubt"):
            _end_turn(step, event, result)
            step.check = False
    rows.put(step)


def _end_turn(step: StepRow, event: Event, result: str) -> None:
    step.phase, step.holder, step.result = "ended", None, result
    step.ended, step.delay = event.time, event.data.get("after")


def _succeed(rows: Rows, event: Event) -> None:
    rows.close(step := _step_of(rows, event))
    rows.run.input = event.seq
    if rows.run.mark and not (step.kind == "compute" or step.sleeps or step.duty == "hook"):
        diverge(rows.run)


def _question(rows: Rows, event: Event) -> None:
    run, step, data = rows.run, _step_of(rows, event), event.data
    step.phase, step.due, step.offered = "waiting", data.get("deadline"), False
    if "again" not in data:
        step.mailbox, step.allow = data.get("mailbox"), data.get("allow")
        step.sleeps, step.exact = "sleep" in data, "exact" in data
        step.asked, step.began = event.seq, event.time
        run.opened[step.node] = run.opened.get(step.node, 0) + 1
    run.stall = None
    rows.put(step)


def _answer(rows: Rows, event: Event) -> None:
    """What the graph's code has not seen goes to the wait role, which accepts it or asks again."""
    if "unchecked" not in event.data:
        return _succeed(rows, event)
    step = _step_of(rows, event)
    step.offered, step.deadline = True, step.due
    step.phase, step.due, step.turn = "ready", event.time, step.turn + 1
    rows.put(step)


def _timeout(rows: Rows, event: Event) -> None:
    step = _step_of(rows, event)
    if step.sleeps:
        return _succeed(rows, event)
    _end_turn(step, event, "expired")
    rows.put(step)


def _signal(rows: Rows, event: Event) -> None:
    mail, mailbox = rows.run.mail, event.node or ""
    mail[mailbox] = mail.get(mailbox, 0) + 1


def _take(rows: Rows, event: Event) -> None:
    mail, mailbox = rows.run.mail, event.data["mailbox"]
    if left := mail.pop(mailbox, 0) - event.data["count"]:
        mail[mailbox] = left
    _answer(rows, event)


def _child(rows: Rows, event: Event) -> None:
    step, report = _step_of(rows, event), event.data["status"]
    step.child, step.phase, step.due = report, "waiting", None
    if report in ENDS and (step.abandoned or step.duty == "undo"):
        return _succeed(rows, event)
    if report == "undo_failed" and step.abandoned:
        step.phase, rows.run.input = "failed", event.seq
    elif report in ENDS or report == "undo_failed":
        step.phase, step.due, step.turn = "ready", event.time, step.turn + 1
    elif "tell" in event.data:
        rows.run.input = event.seq
    rows.put(step)


def _resolution(rows: Rows, event: Event) -> None:
    rows.run.control = event.seq
    if event.data["happened"]:
        return _succeed(rows, event)
    step = _step_of(rows, event)
    step.unsure, step.lingering = [], []
    step.mark, step.unaccounted = None, False
    _start_afresh(rows, step, event)


def _start_afresh(rows: Rows, step: StepRow, event: Event) -> None:
    step.tell |= step.phase == "doubt"  # a person has acted, so another doubt is news
    _end_turn(step, event, "reopened")
    step.failures = step.check_failures = step.losses = 0
    step.deaths = min(step.deaths, ALONE_AFTER)  # it has two more tries, and stays apart
    step.check_deaths = min(step.check_deaths, ALONE_AFTER)
    step.check = False
    rows.put(step)


def _cancel(rows: Rows, event: Event) -> None:
    run = rows.run
    run.end, run.paused, run.start_at, run.stall = "cancelled", False, None, None
    run.undo = run.undo or "undo" in event.data
    run.unwinding = run.unwinding or "undo" in event.data
    run.control = run.input = event.seq
    rows.review(abandon=True)
    if run.decisions and not run.unwinding and not rows.steps:
        run.read = event.seq  # nothing is left to decide


def _pause_or_resume(rows: Rows, event: Event) -> None:
    rows.run.paused, rows.run.control = event.type == "pause", event.seq
    if event.type == "resume":
        rows.run.input = event.seq
    rows.review()


def _retry(rows: Rows, event: Event) -> None:
    run = rows.run
    run.control = run.input = event.seq
    if run.undo_failed:
        run.unwinding, run.undo_failed = True, False
    elif run.end == "failed" and not run.undo:
        run.end, run.unwinding = None, False
        if run.deadline is not None and run.deadline <= event.time:
            run.deadline = None
    for step in list(rows.steps.values()):
        if step.phase in ("failed", "doubt"):
            _start_afresh(rows, step, event)
    rows.review()


def _edit(rows: Rows, event: Event) -> None:
    rows.run.control = rows.run.edited = event.seq
    diverge(rows.run)


def _migration(rows: Rows, event: Event) -> None:
    run, data = rows.run, event.data
    run.version, run.shape, run.stall = data["version"], data["shape"], None
    run.control = run.edited = event.seq
    diverge(run)

    def renamed(node: str) -> str:
        return str(data["rename"].get(node, node))

    run.opened = {renamed(node): count for node, count in run.opened.items()}
    run.mail = {renamed(node): count for node, count in run.mail.items()}
    for step in rows.steps.values():
        step.node = renamed(step.node)
        step.queue = data["queues"][step.node]
        step.mailbox = step.mailbox and renamed(step.mailbox)
        step.yields_to = step.yields_to and renamed(step.yields_to)
        rows.put(step)


def _fork(rows: Rows, event: Event) -> None:
    """The events before it are another run's. From here on it has its own keys and attempts."""
    run = rows.run
    run.nonce, run.created, run.deadline = event.data["nonce"], event.time, None
    run.end = run.stall = run.start_at = run.mark = None
    run.paused = run.unwinding = run.away = False
    run.control = run.edited = run.input = event.seq
    for old in list(rows.steps.values()):
        if old.offered:  # the fork has been given the same answer
            old.held, old.mark, old.unaccounted = False, None, False
            old.phase, old.due, old.turn = "ready", event.time, old.turn + 1
            rows.put(old)
            continue
        if old.asked and old.kind == "wait":
            run.opened[old.node] -= 1  # it is asked anew
        rows.close(old)
        if old.duty == "node" and not old.abandoned:
            step = StepRow(old.id, old.node, old.kind, old.queue, due=event.time, turn=old.turn + 1)
            step.undoable, step.yields_to, step.lanes = old.undoable, old.yields_to, old.lanes
            step.tell = old.tell or old.phase == "doubt"
            rows.put(step)


def _seal(rows: Rows, event: Event) -> None:
    rows.run.sealed = event.seq


def _erasure(rows: Rows, event: Event) -> None:
    run = rows.run
    run.erased, run.end, run.paused = True, run.end or "cancelled", False
    run.unwinding = run.undo_failed = False
    run.read = run.control = run.edited = event.seq
    run.stall = run.start_at = run.mark = None
    for step in list(rows.steps.values()):
        rows.close(step)


def _handover_or_arrival(rows: Rows, event: Event) -> None:
    rows.run.away, rows.run.control = event.type == "handover", event.seq
    rows.review()


def _restore(rows: Rows, event: Event) -> None:
    """It changes nothing that is due, so it voids no decision."""
    run, mark = rows.run, None if "clear" in event.data else event.data["mark"]
    for step in rows.steps.values():
        step.mark, step.unaccounted = mark and remarked(run, step, mark), mark is not None
        rows.touched[step.id] = step
    run.mark = mark and stronger(run.mark, mark)


def _stall(rows: Rows, event: Event) -> None:
    rows.run.stall = event.data["reason"]


_TRANSITIONS: Final[dict[EventType, Callable[[Rows, Event], None]]] = {
    "start": _start,
    "decision": _decision,
    "claim": _claim,
    "outcome": _outcome,
    "question": _question,
    "answer": _answer,
    "timeout": _timeout,
    "signal": _signal,
    "take": _take,
    "child": _child,
    "resolution": _resolution,
    "cancel": _cancel,
    "pause": _pause_or_resume,
    "resume": _pause_or_resume,
    "retry": _retry,
    "edit": _edit,
    "migration": _migration,
    "fork": _fork,
    "stall": _stall,
    "seal": _seal,
    "erasure": _erasure,
    "handover": _handover_or_arrival,
    "arrival": _handover_or_arrival,
    "restore": _restore,
}
