"""What each append needs in order to be logged. A guard refuses, or returns the envelope's data."""

from collections.abc import Callable, Sequence
from typing import Final

from plait.machine.restores import stronger
from plait.machine.rows import ENDS, RunRow, StepRow
from plait.machine.transitions import Rows
from plait.protocol.events import Data, EventType
from plait.protocol.names import split_ref
from plait.protocol.requests import Append, Refusal, Refused
from plait.protocol.seals import seal_data


def require(condition: object, otherwise: Refusal) -> None:
    if not condition:
        raise Refused(otherwise)


def due_step(rows: Rows, step_id: str | None, needs: Data, now: float) -> StepRow:
    """The step, if this turn of it is scheduled and may start on the state that was read."""
    step = rows.steps.get(step_id or "")
    if step is None or step.phase != "ready" or step.turn != needs["turn"]:
        raise Refused("stale")
    require(not step.held and (step.due or 0.0) <= now, "stale")
    require(needs["read"] >= rows.run.edited, "stale")
    # After a migration, the old version's workers may still hold a command.
    require(needs.get("version", rows.run.version) == rows.run.version, "stale")
    return step


def _start(rows: Rows, append: Append, now: float) -> Data:
    require(rows.run.seq == 0, "exists")
    data, needs = dict(append.data), append.needs
    at = max(needs.get("at", now), now + needs.get("delay", 0.0))
    if at > now:
        data["at"] = at
    if "within" in needs:
        data["deadline"] = at + needs["within"]
    return data


def _decision(rows: Rows, append: Append, now: float) -> Data:
    run, data = rows.run, append.data
    require(data["number"] == run.decisions + 1, "stale")
    require(run.control <= data["read"], "stale")

    # An outcome never refuses a decision: it only voids the move about its own step.
    def holds(move: Data) -> bool:
        step = rows.steps.get(move["of"])
        return step is not None and step.changed <= data["read"]

    moves = [move for move in data["moves"] if "of" not in move or holds(move)]
    if len(moves) == len(data["moves"]):
        return data
    return {**data, "moves": moves, "more": True}


def _claim(rows: Rows, append: Append, now: float) -> Data:
    step = due_step(rows, append.step, append.needs, now)
    return {"turn": step.turn, **({"check": True} if step.check else append.data)}


def _outcome(rows: Rows, append: Append, now: float) -> Data:
    step, data = rows.steps.get(append.step or ""), append.data
    if "read" in append.needs:  # from the wait role, which has no body and so no claim
        due_step(rows, append.step, append.needs, now)
        return data
    current = step is not None and step.phase == "claimed" and step.turn == data["turn"]
    if data["result"] == "lost":
        lingering = step is not None and any(each[0] == data["turn"] for each in step.lingering)
        require(current or lingering, "stale")
    if current:
        return data
    require(not append.needs.get("current"), "stale")
    marks = {"late": True}
    if step is None or step.phase == "failed":
        marks["ignored"] = step is None or data["result"] != "success"
    if data["result"] == "success" and not data.get("check"):
        marks["duplicate"] = step is None or step.tried > append.needs["attempt"]
    return {**data, **{mark: True for mark, is_set in marks.items() if is_set}}


def _question(rows: Rows, append: Append, now: float) -> Data:
    step = due_step(rows, append.step, append.needs, now)
    if step.offered:
        return {"again": True} | ({} if step.deadline is None else {"deadline": step.deadline})
    if "within" in append.needs:
        return {**append.data, "deadline": now + append.needs["within"]}
    return append.data


def _open_wait(rows: Rows, append: Append) -> StepRow:
    step = rows.steps.get(append.step or "")
    if step is None or step.kind != "wait" or step.phase != "waiting" or rows.run.end:
        raise Refused("not_waiting")
    return step


def _answer(rows: Rows, append: Append, now: float) -> Data:
    step = _open_wait(rows, append)
    require(step.node == append.needs["node"] and not step.sleeps, "not_waiting")
    require(step.due is None or now < step.due, "not_waiting")
    require(step.allow is None or set(step.allow) & set(append.needs["roles"]), "not_allowed")
    return {"unchecked": True} if append.needs.get("unchecked") and not step.exact else {}


def _timeout(rows: Rows, append: Append, now: float) -> Data:
    step = _open_wait(rows, append)
    require(step.wake is not None and step.wake <= now, "stale")
    return append.data


def _signal(rows: Rows, append: Append, now: float) -> Data:
    require(rows.run.end is None, "not_waiting")
    return append.data


def _resolution(rows: Rows, append: Append, now: float) -> Data:
    step = rows.steps.get(append.step or "")
    in_doubt = step and step.phase == "doubt" and step.attempt == append.needs["attempt"]
    require(in_doubt, "not_in_doubt")
    return append.data


def _cancel(rows: Rows, append: Append, now: float) -> Data:
    run = rows.run
    require(run.end != "completed" or "turn" in append.needs, "wrong_status")
    repeated = run.end == "cancelled" and (run.undo or "undo" not in append.data)
    require(not repeated or "turn" in append.needs, "duplicate")
    return append.data


def _pause(rows: Rows, append: Append, now: float) -> Data:
    require(rows.run.end is None, "wrong_status")
    require(not rows.run.paused, "duplicate")
    return append.data


def can_resume(rows: Rows) -> bool:
    return rows.run.paused or "paused" in rows.run.tally


def _resume(rows: Rows, append: Append, now: float) -> Data:
    require(rows.run.end is None, "wrong_status")
    require(can_resume(rows), "duplicate")
    return append.data


def can_retry(rows: Rows) -> bool:
    run = rows.run
    return run.undo_failed or (run.end == "failed" and not run.undo) or "in_doubt" in run.tally


def _retry(rows: Rows, append: Append, now: float) -> Data:
    require(can_retry(rows) or rows.run.stall, "wrong_status")
    return append.data


def _edit(rows: Rows, append: Append, now: float) -> Data:
    require(rows.run.paused or rows.run.status == "failed", "wrong_status")
    require(rows.run.seq == append.needs["read"], "stale")
    return append.data


def _migration(rows: Rows, append: Append, now: float) -> Data:
    require(rows.run.seq == append.needs["read"], "stale")
    require(not is_acting(rows), "wrong_status")
    return append.data


def _fork(rows: Rows, append: Append, now: float) -> Data:
    require(rows.run.seq == 0, "exists")
    return append.data


def _seal(rows: Rows, append: Append, now: float) -> Data:
    run = rows.run
    require(run.head == append.needs["head"] and run.unsealed, "stale")
    return seal_data(append.needs["signer"], run.head, now, run.status, append.actor)


def _erasure(rows: Rows, append: Append, now: float) -> Data:
    """A child that has not ended is erased with its parent, which has."""
    run = rows.run
    require(run.status in ENDS or run.away or (run.paused and split_ref(run.id)[0]), "wrong_status")
    require(
        run.away or not (is_acting(rows) or run.unrouted or "in_doubt" in run.tally), "wrong_status"
    )
    return append.data


def _handover(rows: Rows, append: Append, now: float) -> Data:
    require(not is_acting(rows), "wrong_status")
    return append.data


def _arrival(rows: Rows, append: Append, now: float) -> Data:
    require(rows.run.away or "forced" in append.data, "duplicate")
    return append.data


def _restore(rows: Rows, append: Append, now: float) -> Data:
    run = rows.run
    if "clear" in append.data:
        require(run.mark, "duplicate")
    elif stronger(run.mark, append.data["mark"]) == run.mark:
        require(not all(step.unaccounted for step in rows.steps.values()), "duplicate")
    return append.data


def has_ended(family: Sequence[RunRow]) -> bool:
    """Whether a run, given first, has ended, with nothing under way or in doubt below it."""
    busy = (run.unrouted or run.tally.keys() & {"running", "in_doubt"} for run in family)
    return family[0].status in ENDS and not any(busy)


def is_acting(rows: Rows) -> bool:
    return any(step.holder or step.lingering for step in rows.steps.values())


def check_admits(run: RunRow, type: EventType) -> None:
    """What holds for every append, before its own guard."""
    if (run.away or run.erased or not run.seq) and type not in ("start", "fork"):
        require(run.seq, "unknown_run")
        require(not run.away or type in ("arrival", "erasure"), "away")
        require(not run.erased or type in ("seal", "decision"), "erased")


def _stall(rows: Rows, append: Append, now: float) -> Data:
    if append.step is None:
        require(rows.run.decisions == append.needs["decisions"], "stale")
    else:
        due_step(rows, append.step, append.needs, now)
    return append.data


GUARDS: Final[dict[EventType, Callable[[Rows, Append, float], Data]]] = {
    "start": _start,
    "decision": _decision,
    "claim": _claim,
    "outcome": _outcome,
    "question": _question,
    "answer": _answer,
    "timeout": _timeout,
    "signal": _signal,
    "resolution": _resolution,
    "cancel": _cancel,
    "pause": _pause,
    "resume": _resume,
    "retry": _retry,
    "edit": _edit,
    "migration": _migration,
    "fork": _fork,
    "stall": _stall,
    "seal": _seal,
    "erasure": _erasure,
    "handover": _handover,
    "arrival": _arrival,
    "restore": _restore,
}
