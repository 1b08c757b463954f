"""Recorded results, fed to today's routing. Conditions, branches, `over=` and flows run.

No node's body runs, and no call. Each strand's way is compared, and not the order of
decisions, which is a matter of timing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

from plait.audit.flows_against import Divergence, FlowJudge
from plait.audit.records.source import Source
from plait.audit.replay import Replay, reading
from plait.audit.wording import node_text
from plait.graph.flows.rounds import next_in_rounds
from plait.graph.program import Program
from plait.machine.decide import EXITS
from plait.machine.fold import Fold
from plait.machine.rules import Go, Misfit, RoutingFailed
from plait.machine.strands import Strand, first_clash
from plait.protocol.errors import InvalidValue
from plait.protocol.events import Data, Event
from plait.protocol.moves import (
    ArriveMove,
    CompleteMove,
    FailMove,
    ForkMove,
    JoinMove,
    Move,
    StepMove,
)
from plait.protocol.names import END, ROOT, nested_id, outer_id
from plait.protocol.records import Calls, Decision, Migration, Start
from plait.protocol.requests import CallsRequest, Due

_NOT_ROUTING: Final = ("the run passed its deadline", "the key of a limit")


@dataclass(frozen=True, slots=True)
class Way:
    """What a strand does next. Two are the same whichever edge, or error, led there."""

    text: str
    items: list[Any] | None = None  # of a map
    why: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Difference:
    seq: int
    strand: str
    after: str
    taken: Way
    would: Way
    state: dict[str, Any]
    item: Any


@dataclass(slots=True)
class Fit:
    run: str
    graph: str = ""
    version: str = ""  # under which the decisions were made
    against: str | None = None  # the version of the code
    compared: int = 0
    difference: Difference | None = None
    skipped: str | None = None  # why it was not compared
    left_out: int = 0  # choices made under another version, across a migration


async def against(source: Source, programs: Sequence[Program], deps: Any = None) -> list[Fit]:
    """One verdict for the run, and one for each of its descendants."""
    return [await _judge(source, run, programs, deps) for run in await source.runs()]


async def _judge(source: Source, run: str, programs: Sequence[Program], deps: Any) -> Fit:
    replay = Replay(source, run)
    stretches: list[Fit] = []  # a migration begins another
    program: Any = None
    graph = version = ""
    verdict = Fit(run)
    flows = FlowJudge(replay.fold, deps)

    async def compare_flows(event: Event | None) -> None:
        for step in flows.due(event):
            count, found = await flows.compare(program, step, event)
            verdict.compared += count
            if found and not (verdict.difference and verdict.difference.seq <= found.seq):
                verdict.difference = _of_a_flow(replay.fold, step, found)

    async for event in replay.events():
        with reading(event):
            if program and program.declared.rounds:
                if _has_earlier_layout(event):
                    why = "it was stored under an earlier layout of agent(), with other steps"
                    return Fit(run, graph, version, skipped=why)
                _compare_round(replay.fold, event, program, verdict)
            elif not event.erased:
                await compare_flows(event)
            if isinstance(record := event.record, Start | Migration):
                graph = record.graph if isinstance(record, Start) else replay.fold.run.graph
                version = record.version
                named = [each for each in programs if each.name == graph]
                if not named:
                    return Fit(run, graph, version, skipped=f"the app has no graph {graph!r}")
                program = next((each for each in named if each.version == version), named[-1])
                stretches.append(verdict := Fit(run, graph, version, program.version))
            if event.erased:
                return Fit(run, graph, version, skipped="its payloads were erased or left out")
            if isinstance(record, Decision):
                _compare(replay.fold, event, record.moves, program, verdict)
    if not program.declared.rounds:
        await compare_flows(None)
    # A migration may rename nodes and convert the state, so code fits only one side of it.
    fitting = [each for each in stretches if each.version == each.against] or stretches[-1:]
    chosen = next((each for each in fitting if each.difference), fitting[-1])
    compared = sum(each.compared for each in fitting)
    chosen.left_out = sum(each.compared for each in stretches) - compared
    chosen.compared = compared
    return chosen


def _has_earlier_layout(event: Event) -> bool:
    moves = event.record.moves if isinstance(event.record, Decision) else []
    return any(isinstance(move, StepMove) and move.node == "inbox" for move in moves)


def _compare_round(fold: Fold, event: Event, program: Program, verdict: Fit) -> None:
    """Where another event came between its reading and its commit, it is passed over."""
    calls, rounds = event.record, program.declared.rounds
    if not (rounds and isinstance(calls, Calls) and calls.read == fold.run.seq) or event.erased:
        return
    step = fold.steps[event.step or ""]
    try:
        today = next_in_rounds(program, rounds, fold, Due(step.id, step.turn, calls.read))[0]
        would = _calling(today.calls) if isinstance(today, CallsRequest) else Way("return")
    except (RoutingFailed, InvalidValue, Misfit) as error:
        would = Way("fail", why=str(error))
    verdict.compared += 1
    if (taken := _calling(calls)) != would and verdict.difference is None:
        verdict.difference = Difference(event.seq, ROOT, step.node, taken, would, fold.state, None)


def _calling(calls: Calls) -> Way:
    return Way(f"call {', '.join(call.node for call in calls.calls)}" if calls.calls else "wait")


def _of_a_flow(fold: Fold, step: str, found: Divergence) -> Difference:
    journal = fold.flows[step]
    view = journal.last_view or fold.view(fold.steps[step])
    assert view
    taken, would = Way(found.recorded), Way(found.today, why=found.why)
    return Difference(found.seq, outer_id(step), journal.node, taken, would, view.state, view.item)


def _compare(fold: Fold, event: Event, moves: list[Move], program: Program, verdict: Fit) -> None:
    for strand, taken, would in _choices(fold, moves, event.payload, program):
        verdict.compared += 1
        if taken != would and verdict.difference is None:
            after, state = node_text(strand.node), strand.state.value
            if would.why is None and (gone := _gone(moves, strand, program)):
                would = replace(would, why=f"the node {gone!r} is gone")
            verdict.difference = Difference(
                event.seq, strand.id, after, taken, would, state, strand.item
            )


def _mover(move: Move) -> str | None:
    """The strand that this move takes along its way."""
    match move:
        case StepMove(duty="node"):
            return outer_id(move.step)
        case ArriveMove() | ForkMove() | JoinMove():
            return move.strand
    return ROOT if isinstance(move, CompleteMove) else None


def _gone(moves: list[Move], strand: Strand, program: Program) -> str | None:
    """A node that the strand went to, and that this code does not have."""
    for move in moves:
        if (
            isinstance(move, StepMove | ArriveMove | ForkMove)
            and _mover(move) == strand.id
            and move.source
        ):
            nodes = [*move.to, move.join] if isinstance(move, ForkMove) else [move.node]
            return next((n for n in nodes if n != END and n not in program.nodes), None)
    return None


def _choices(
    fold: Fold, moves: list[Move], payload: Data, program: Program
) -> Iterator[tuple[Strand, Way, Way]]:
    """Each choice in a decision: the strand, the way that it took, and the way that it would."""
    moved = set[str]()
    for move in moves:
        if isinstance(move, FailMove):
            yield from _failure(fold, move, payload, moved, program)
        elif (mover := _mover(move)) is not None:
            moved.add(mover)
            edge = isinstance(move, StepMove | ArriveMove | CompleteMove) and move.edge
            if edge not in ("fork", "join"):  # those were chosen at the fork
                strand = fold.strands[mover]
                yield strand, _taken(fold, strand, move, payload), _today(fold, strand, program)


def _failure(
    fold: Fold, move: FailMove, payload: Data, moved: set[str], program: Program
) -> Iterator[tuple[Strand, Way, Way]]:
    taken = Way("fail", why=payload["errors"][move.of or "run"])
    if move.of:
        step = fold.steps[move.of]
        if step.duty == "node" and (strand := fold.strands.get(outer_id(step.id))):
            via = EXITS.get(step.result or "", "error")
            yield strand, taken, _today(fold, strand, program, failed=via)
    elif not (taken.why or "").startswith(_NOT_ROUTING):
        # The log does not say whose routing failed, only that this strand did not move.
        waiting = (fold.strands[each] for each in fold.moving if each not in moved)
        ways = [(s, _today(fold, s, program)) for s in waiting if not s.fork or s.fork.done]
        if ways:
            strand, would = next((each for each in ways if each[1] == taken), ways[0])
            yield strand, taken, would


def _taken(fold: Fold, strand: Strand, move: Move, payload: Data) -> Way:
    if isinstance(move, JoinMove):
        return _join(fold, strand, move.local)
    if isinstance(move, ForkMove):
        items = payload.get("items", {}).get(nested_id(strand.id, strand.numbered + 1))
        return _split(move.to, move.join, bool(move.first), items)
    return _go(move.node if isinstance(move, StepMove | ArriveMove) else END)


def _today(fold: Fold, strand: Strand, program: Program, failed: str | None = None) -> Way:
    try:
        if failed is None:
            return _route(fold, strand, program)
        exits = program.policy(strand.node).exits
        via = next((each for each in (failed, "error") if each in exits), None)
        return Way("fail") if via is None else _route(fold, strand, program, via)
    except RoutingFailed as failure:
        return Way("fail", why=str(failure))
    except Misfit as misfit:
        return Way("stall", why=str(misfit))


def _route(fold: Fold, strand: Strand, program: Program, via: str | None = None) -> Way:
    if strand.fork:
        if clash := first_clash(fold.contributors(strand.fork), program.local):
            raise RoutingFailed(f"two strands replace {clash[0]!r} with different values")
        return _join(fold, strand, program.local)
    if strand.unchecked and (flaw := program.flaw(strand.state.value, strand.unchecked)):
        raise RoutingFailed(f"the state does not fit its schema: {flaw.why}")
    if strand.phase == "entering":
        to = strand.node
    else:
        way = program.route(strand.node, via or strand.via, strand.view(fold.run.seq))
        if not isinstance(way, Go):
            return _split(way.to, way.join, bool(way.first), way.items)
        to = way.to
    ends = to == (fold.fork_of(strand.id)[1].join if strand.id else END)
    if not ends and program.max_steps is not None and strand.steps >= program.max_steps:
        raise RoutingFailed(f"{to!r} would pass max_steps, which is {program.max_steps}")
    return _go(to)


def _go(node: str) -> Way:
    return Way(f"go to {node_text(node)}")


def _split(to: list[str], join: str, first: bool, items: list[Any] | None) -> Way:
    what = "fork to" if items is None else f"map {len(items)} item{'s' * (len(items) != 1)} to"
    until = "racing to" if first else "joining at"
    return Way(f"{what} {', '.join(to)}, {until} {node_text(join)}", items)


def _join(fold: Fold, strand: Strand, local: Sequence[str]) -> Way:
    assert strand.fork
    written = {change[1] for each in fold.contributors(strand.fork) for change in each.patch}
    dropped = sorted(written.intersection(local))
    return Way(f"join, dropping {', '.join(dropped)}" if dropped else "join")
