"""A step that has a body, from its scheduling to its end.

          +----------------- decision ----------------+
          v                                           |
 ----> ready --claim--> claimed --outcome-------->  ended --decision--> failed, or doubt
                                                      ^                          |
                                                      +-- retry, or resolution --+

A success closes the step from any phase, and its row goes. So does a resolution that says "it
happened". Each claim is a *turn*: an attempt of the body, or a check by `reconcile`. An attempt
that may have had an effect is noted in `unsure`, and stays there until something definite is known
of it. `recovery.py` picks the move that follows a turn which did not succeed.
"""

from typing import Final

from msgspec.structs import replace

from plait.machine.restores import diverge, presumed_lost, step_mark
from plait.machine.rows import Rows, StepRow
from plait.protocol.events import Event
from plait.protocol.moves import AgainMove, StepMove
from plait.protocol.names import CALL, flow_of
from plait.protocol.records import Claim, Outcome, Resolution
from plait.protocol.requests import ClaimRequest, OutcomeRequest, ResolutionRequest, require

UNKNOWN_RESULTS: Final = ("error", "timeout", "lost", "invalid")  # a tool may have acted
DEFINITE_RESULTS: Final = ("fail", "retry", "unstarted")  # it has not
LOSSES: Final = ("lost", "unstarted")
ALONE_AFTER: Final = 3  # deaths of its process, from which on a step runs with no other beside it


def schedule(rows: Rows, move: StepMove, time: float) -> None:
    step = StepRow(move.step, move.node, move.kind, move.queue, move.duty, due=time)
    step.lanes, step.undoable = move.lanes, move.undoable
    step.tell, step.yields_to = move.tell, move.yields_to
    open_step(rows, step)


def open_step(rows: Rows, step: StepRow) -> None:
    if rows.run.mark:
        step.mark, step.unaccounted = step_mark(step, rows.run.mark), True
    rows.put(step)


def schedule_again(rows: Rows, move: AgainMove, time: float) -> None:
    step = rows.steps[move.of]
    step.phase, step.due, step.queue = "ready", max(time, move.at), move.queue
    step.turn, step.check = step.turn + 1, move.check
    if not step.check:
        step.attempt, step.check_failures = step.attempt + 1, 0
    if move.not_done:
        step.unsure = []
    rows.put(step)


def guard_claim(rows: Rows, request: ClaimRequest, now: float) -> Claim | Outcome:
    """An outcome takes the claim's place if the body must not start after all."""
    step = rows.due(request.due, now)
    if step.check:
        return Claim(step.turn, check=True)
    # A transactional tool's tables may not have gone back with the log.
    effect = "once" if request.transactional else request.effect
    if step.unaccounted and effect != "none":
        return presumed_lost(step, effect)
    if step.yields_to in rows.run.mail and not step.unsure:
        return Outcome(step.turn, "yielded")
    return Claim(step.turn, effect=request.effect)


def on_claim(rows: Rows, event: Event, claim: Claim) -> None:
    step = rows.step_of(event)
    step.phase, step.holder, step.began = "claimed", event.actor, event.time
    if not step.check:
        assert claim.effect
        step.effect, step.tried = claim.effect, step.attempt
    rows.run.stall = None
    rows.put(step)


def guard_outcome(rows: Rows, request: OutcomeRequest) -> Outcome:
    step, outcome = rows.steps.get(request.step), request.outcome
    if step and step.phase == "claimed" and step.turn == outcome.turn:
        return outcome
    lingering = step and any(turn == outcome.turn for turn, *_ in step.lingering)
    require(not request.only_in_time and (lingering or outcome.result != "lost"), "stale")
    succeeded = outcome.result == "success"
    ignored = step is None or (step.phase == "failed" and not succeeded)
    duplicate = succeeded and not outcome.check and (step is None or step.tried > request.attempt)
    return replace(outcome, late=True, ignored=ignored, duplicate=duplicate)


def on_outcome(rows: Rows, event: Event, outcome: Outcome) -> None:
    if outcome.ignored:
        return
    step, result = rows.step_of(event), outcome.result
    if result == "success":
        return succeed(rows, event)
    if outcome.late:
        return _on_late_failure(rows, step, event, outcome)
    end_turn(step, event, result, outcome.after)
    _count_death(step, event, outcome)
    if outcome.restored and outcome.effect:  # it stands for a claim too, and is no fault
        step.effect, step.tried, step.began = outcome.effect, step.attempt, event.time
    elif result in LOSSES:
        step.losses += 1
    elif result in UNKNOWN_RESULTS or result in DEFINITE_RESULTS:
        step.check_failures += step.check
        step.failures += not step.check
    if result == "fail":
        step.unsure = []
    elif result in UNKNOWN_RESULTS and step.effect != "none" and not step.check:
        step.unsure, step.unsure_since = [*step.unsure, step.attempt], event.time
        step.unaccounted = False
        if outcome.lingers:
            step.lingering = [*step.lingering, [step.turn, event.actor, step.attempt]]
    rows.put(step)


def _count_death(step: StepRow, event: Event, outcome: Outcome) -> None:
    """A turn that ends by itself clears the step of suspicion."""
    deaths = step.check_deaths if step.check else step.deaths
    if outcome.died:
        deaths, step.survived = deaths + 1, event.time - step.began
    elif outcome.result not in LOSSES:
        deaths = 0
    if step.check:
        step.check_deaths = deaths
    else:
        step.deaths = deaths


def _on_late_failure(rows: Rows, step: StepRow, event: Event, outcome: Outcome) -> None:
    """An attempt that was given up on has ended after all, and not in success."""
    step.lingering = [entry for entry in step.lingering if entry[0] != outcome.turn]
    if event.attempt in step.unsure and not outcome.check:
        if outcome.result in DEFINITE_RESULTS:
            step.unsure = [attempt for attempt in step.unsure if attempt != event.attempt]
        else:
            step.unsure_since = event.time  # it was alive until now, so the grace starts anew
        awaits_word = step.phase in ("doubt", "ended") or step.check
        if awaits_word and (not step.unsure or step.phase == "doubt"):
            end_turn(step, event, outcome.result, outcome.after)
            step.check = False
    rows.put(step)


def guard_resolution(rows: Rows, request: ResolutionRequest) -> Resolution:
    step = rows.steps.get(request.step)
    require(step and step.phase == "doubt" and step.attempt == request.attempt, "not_in_doubt")
    return Resolution(request.happened)


def on_resolution(rows: Rows, event: Event, resolution: Resolution) -> None:
    rows.run.control = event.seq
    if resolution.happened:
        return succeed(rows, event)
    step = rows.step_of(event)
    step.unsure, step.lingering = [], []
    step.mark, step.unaccounted = None, False
    start_afresh(rows, step, event)


def start_afresh(rows: Rows, step: StepRow, event: Event) -> None:
    step.tell |= step.phase == "doubt"  # a person has acted, so another doubt is news
    end_turn(step, event, "reopened")
    step.failures = step.check_failures = step.losses = 0
    step.deaths = min(step.deaths, ALONE_AFTER)  # it has two more tries, and stays apart
    step.check_deaths = min(step.check_deaths, ALONE_AFTER)
    step.check = False
    rows.put(step)


def end_turn(step: StepRow, event: Event, result: str, delay: float | None = None) -> None:
    step.phase, step.holder, step.result = "ended", None, result
    step.ended, step.delay = event.time, delay


def succeed(rows: Rows, event: Event) -> None:
    step = rows.step_of(event)
    raced = rows.run.mark and _may_have_raced(rows, step)
    rows.close(step)
    if not is_awaited(step):  # or else it is its flow that goes on, and no router
        rows.run.input = event.seq
    repeatable = step.kind in ("compute", "flow") or step.sleeps or step.duty == "hook"
    if raced or not repeatable:
        diverge(rows.run)


def _may_have_raced(rows: Rows, step: StepRow) -> bool:
    """Whether another result could have reached its flow first, and have led to other calls."""
    flow = rows.steps.get(flow_of(step.id))
    return flow is not None and (flow.phase, flow.calls) != ("waiting", [step.id])


def is_awaited(step: StepRow) -> bool:
    """Whether it is a call whose flow wants its result."""
    return CALL in step.id and step.duty == "node" and not step.abandoned
