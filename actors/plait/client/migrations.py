"""Moving a parked run to another version of its graph, as one logged event."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from plait.client.session import Session, attributed
from plait.client.unfinished import can_go_on
from plait.graph.outcomes import describe_error
from plait.graph.plain import plain_data
from plait.graph.program import Program
from plait.machine.decide import check_can_go_on, policy_at
from plait.machine.fold import Fold
from plait.machine.rules import Misfit
from plait.protocol import records
from plait.protocol.diff import diff
from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.events import chain_event, pack_payload
from plait.protocol.names import ROOT, flow_of, queue_name
from plait.protocol.patches import Patch, apply
from plait.protocol.requests import MigrationRequest
from plait.protocol.shape import queues_of
from plait.protocol.values import clone

State = dict[str, Any]


@dataclass(frozen=True)
class VersionChange:
    program: Program
    rename: Mapping[str, str]
    state: Callable[[State], Mapping[str, Any]] | None
    by: str | None = None
    reason: str | None = None

    def __post_init__(self) -> None:
        for old, new in self.rename.items():
            if new not in self.program.nodes:
                raise InvalidValue(
                    f"{old!r} cannot be renamed to {new!r}: the new graph has no such node."
                )

    def convert(self, old: State) -> State:
        """Defaults are left to the root, so that a generated one is the same in every strand."""
        try:
            new = old if self.state is None else self.state(clone(old))
        except Exception as error:
            raise Misfit(f"the state function raised {describe_error(error)}") from None
        if not isinstance(new, Mapping):
            raise Misfit("the state function must return the new state as a dict")
        return plain_data(dict(new), "the new state", self.program.max_value)


async def migrate(
    session: Session, run: str, move: VersionChange, *, dry_run: bool
) -> MigrationRequest:
    """Returns what was logged, or that would be."""
    while True:
        await session.row(run)
        fold = Fold(run)  # its own, whole: the migration is tried out on it
        async for event in session.store.events(run):
            fold.apply(event)
        try:
            request = _plan(fold, move)
            _try_out(fold, request, move.program)
        except (Misfit, InvalidValue) as why:
            raise Conflict(
                f"Run {run!r} cannot move to version {move.program.version!r}: {why}."
            ) from None
        if dry_run:
            return request
        if (await session.write(request))[0].event:
            await _convert(session, run, move.program)
            return request


async def _convert(session: Session, run: str, program: Program) -> None:
    """The steps of an agent's earlier layout cannot be answered or resolved under the new shape."""
    while True:
        fold = await session.connection.cache.fold(run, (await session.row(run)).seq)
        conversion = None if fold.rows.is_acting else program.conversion(fold)
        if conversion is None or (await session.write(conversion))[0].refusal != "stale":
            return


def _plan(fold: Fold, move: VersionChange) -> MigrationRequest:
    run, program = fold.run, move.program
    if run.graph != program.name:
        raise Misfit(f"it is a run of {run.graph!r}, not of {program.name!r}")
    if not can_go_on(fold):
        raise Misfit(f"it has ended as {run.end}")
    if fold.rows.is_acting:
        raise Misfit("a step is under way; wait until it parks, or pause it")
    rename = {f"{old}.undo": f"{new}.undo" for old, new in move.rename.items()} | dict(move.rename)
    nodes = [rename.get(s.node, s.node) for s in fold.steps.values() if not flow_of(s.id)]
    for name in fold.run.mail:
        if "mailbox" not in program.shape["nodes"].get(rename.get(name, name), {}):
            raise Misfit(f"it has unread signals for {name!r}, which is not a mailbox there")
    # Whoever takes a step of an agent's earlier layout converts the run.
    rounds = program.declared.rounds
    taker = {node: rounds.name if rounds and node not in program.nodes else node for node in nodes}
    queues = {node: program.policy(taker[node]).queue for node in nodes}
    for step, row in fold.steps.items():
        if row.declared:
            queues[step] = program.policy(rename.get(row.declared, row.declared)).queue
        elif logged := fold.flows.call(step):
            call = logged.call
            queues[step] = queue_name(program.name, program.version, call.kind, call.pool)
            if queues[step] not in queues_of(program.shape):
                raise Misfit(f"{call.node!r} is in the pool {call.pool!r}, which no flow has there")
    record = records.Migration(program.version, program.fingerprint, rename, queues)
    payload = attributed(move.by, move.reason, **_state_changes(fold, move))
    return MigrationRequest(run.id, payload, record, run.seq)


def _state_changes(fold: Fold, move: VersionChange) -> dict[str, Any]:
    """Besides the state, a run holds its strands' changes, unread signals and what undos see."""
    reducers, root = move.program.schema.reducers, move.convert(fold.state)
    defaults = move.program.defaults(root)
    changes: dict[str, Any] = {"patch": diff(fold.state, apply(root, [defaults]))}
    if move.state is None:
        return changes
    converted = {ROOT: root}
    for strand in fold.inner_strands(fold.strands[ROOT]):
        base = converted[fold.fork_of(strand.id)[0].id]
        converted[strand.id] = move.convert(strand.state.value) if strand.patch else base
        changes.setdefault("strands", {})[strand.id] = diff(base, converted[strand.id], reducers)

    def convert(signal: Patch) -> Patch:
        changed = diff(root, move.convert(apply(fold.state, [signal])), reducers)
        # If nothing has, it sets what the field holds now.
        return changed or [change for change in signal if change[1] in reducers]

    for seq, patch in (signal for unread in fold.mail.values() for signal in unread):
        changes.setdefault("mail", {})[str(seq)] = convert(patch)
    for step, offers in fold.offers.items():
        changes.setdefault("offers", {})[step] = [*map(convert, offers)]
    kept = {step: state.value for step, (state, _, _) in fold.kept.items()}
    kept |= {step: each.last_view.state for step, each in fold.flows.items() if each.last_view}
    for step, state in kept.items():
        changes.setdefault("kept", {})[step] = diff(state, move.convert(state))
    return changes


def _try_out(fold: Fold, request: MigrationRequest, program: Program) -> None:
    run, payload = fold.run, pack_payload(request.payload, b"")
    fold.apply(
        chain_event(
            run.id, run.seq + 1, request.migration, run.updated, payload=payload, previous=run.head
        )
    )
    check_can_go_on(fold, program)
    for strand in fold.strands.values():
        if strand.patch and (flaw := program.flaw(strand.state.value, strand.patch)):
            raise Misfit(f"the state of its strand {strand.id} does not fit the schema: {flaw.why}")
        if strand.fork and strand.fork.items:
            program.schema.load_item(strand.fork.items[0], strand.fork.item_like)
    for step, node in fold.undoable:
        if policy_at(fold, program, step, node).undo is None:
            raise Misfit(f"{node!r} has acted, and has no undo there")
