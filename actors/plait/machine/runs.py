"""A run's own progress: its start, its decisions, its stalls and its seals.

`input` is the last event that a router has to read, and `read` how far the last decision had read.
While they differ, the run is due on its router's queue. Decisions are numbered, so of two that were
made from the same reading only one is logged. An order from a person sets `control`, which voids
any decision made without it. An outcome voids only the move about its own step.
"""

from typing import assert_never

from msgspec.structs import replace

from plait.machine import steps
from plait.machine.restores import diverge
from plait.machine.rows import Rows
from plait.protocol import moves
from plait.protocol.events import Event
from plait.protocol.records import Decision, Seal, Stall, Start
from plait.protocol.requests import Due, SealRequest, StallRequest, StartRequest, require
from plait.protocol.seals import make_seal


def guard_start(rows: Rows, request: StartRequest, now: float) -> Start:
    require(rows.run.seq == 0, "exists")
    at = max(request.at or now, now + request.delay)
    deadline = None if request.within is None else at + request.within
    return replace(request.start, at=at if at > now else None, deadline=deadline)


def on_start(rows: Rows, event: Event, start: Start) -> None:
    run = rows.run
    run.graph, run.version, run.shape = start.graph, start.version, start.shape
    run.nonce, run.start_at, run.deadline = start.nonce, start.at, start.deadline
    run.created, run.input = event.time, event.seq
    run.tenant, run.priority = start.tenant, start.priority


def guard_decision(rows: Rows, decision: Decision) -> Decision:
    require(decision.number == rows.run.decisions + 1, "stale")
    require(rows.run.control <= decision.read, "stale")

    def holds(move: moves.Move) -> bool:
        if not isinstance(move, moves.Recovery) or move.of is None:
            return True
        return move.of in rows.steps and rows.steps[move.of].changed <= decision.read

    kept = [*filter(holds, decision.moves)]
    return decision if kept == decision.moves else replace(decision, moves=kept, more=True)


def on_decision(rows: Rows, event: Event, decision: Decision) -> None:
    run = rows.run
    run.decisions, run.read = decision.number, decision.read
    run.shape, run.sealing = decision.shape or run.shape, decision.seals
    run.stall = run.start_at = None
    if decision.more:
        run.input = event.seq
    for move in decision.moves:
        _make(rows, move, event.time)


def _make(rows: Rows, move: moves.Move, time: float) -> None:
    run = rows.run
    match move:
        case moves.StepMove():
            steps.schedule(rows, move, time)
        case moves.CompleteMove():
            run.end = "completed"
        case moves.ForkMove() | moves.ArriveMove():
            pass  # they change strands, which only a fold has
        case moves.JoinMove():
            if move.abandon is not None:  # a race, which another strand may have won
                diverge(run)
            for loser in filter(rows.steps.__contains__, move.abandon or ()):
                rows.abandon(rows.steps[loser])
        case moves.AgainMove():
            steps.schedule_again(rows, move, time)
        case moves.DoubtMove():
            step = rows.steps[move.of]
            step.phase, step.tell = "doubt", False
            rows.put(step)
        case moves.DivertMove():
            rows.close(rows.steps[move.of])
            diverge(run)
        case moves.CloseMove():
            rows.close(rows.steps[move.of])
        case moves.FailMove():
            _fail(rows, move)
        case moves.PauseMove():
            run.paused = run.end is None
            rows.review()
        case moves.UnwoundMove():
            run.unwinding, run.undo_failed = False, move.undo_failed
        case _:
            assert_never(move)


def _fail(rows: Rows, move: moves.FailMove) -> None:
    run = rows.run
    if move.of is not None:
        step = rows.steps[move.of]
        step.phase, step.unsure = "failed", []
        rows.put(step)
    if run.end is None:
        run.end, run.undo, run.paused = "failed", move.undo, False
        run.unwinding = move.undo or move.tell
        rows.review(abandon=run.undo)


def guard_stall(rows: Rows, request: StallRequest, now: float) -> Stall:
    if isinstance(request.at, Due):
        rows.due(request.at, now)
    else:
        require(rows.run.decisions == request.at, "stale")
    return Stall(request.digest)


def guard_seal(rows: Rows, request: SealRequest, actor: str, now: float) -> Seal:
    require(rows.run.head == request.head and rows.run.unsealed, "stale")
    return make_seal(request.signer, request.head, now, rows.run.status, actor)
