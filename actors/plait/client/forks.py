"""Time travel: a new run that begins with part of an old one's history."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from plait.client.patches import checked_patch
from plait.client.session import Session, attributed
from plait.machine.fold import Fold, fold
from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.names import START
from plait.protocol.patches import apply
from plait.protocol.records import Calls, RunFork
from plait.protocol.requests import ForkRequest
from plait.protocol.shape import Shape


class ForkPlan(NamedTuple):
    request: ForkRequest
    acted: dict[str, int]  # tools and children that the old run began after that point
    ahead: list[str]  # others that the new run can reach


async def plan(
    session: Session,
    run: str,
    at: int,
    update: Mapping[str, Any] | None,
    id: str | None,
    by: str | None,
    reason: str | None,
) -> ForkPlan:
    log, history = session.store, await session.events_until(run, at)
    then = fold(run, history)
    if then.incomplete:
        raise Conflict(f"Run {run!r} has been erased, so there is no state to fork from.")
    if then.run.end in ("completed", "cancelled") or then.run.undo:
        raise Conflict(f"Run {run!r} had ended by event {at}. Fork it at an earlier one.")
    shape = await log.shapes.read(then.run.shape)
    limit = session.settings.max_value
    patch = checked_patch(shape, {} if update is None else update, limit, replace=True)
    program = session.program(then.run)
    if program and (flaw := program.flaw(apply(then.state, [patch]), patch)):
        raise InvalidValue(flaw.why)
    payload = attributed(by, reason, patch=patch, labels=then.labels)
    request = ForkRequest(
        session.new_id(id), payload, RunFork(run, at, log.random(12).hex()), history
    )

    began = {step.id: step.node for step in then.steps.values() if step.tried or step.child}
    calls = [each.call for journal in then.flows.values() for each in journal.calls.values()]
    async for event in log.events(run, at):
        if event.type in ("claim", "child") and event.step and event.node:
            began[event.step] = event.node
        elif isinstance(record := event.record, Calls):
            calls += record.calls
    acting = _acting(shape) | {call.node for call in calls if call.effect != "none"}
    acted = Counter(node for node in began.values() if node in acting)
    return ForkPlan(request, acted, sorted((_reachable(then, shape) & acting) - acted.keys()))


async def carry_out(session: Session, plan: ForkPlan) -> str:
    [receipt] = await session.write(plan.request)
    if receipt.refusal:
        raise Conflict(f"A run {plan.request.run!r} exists. Choose another id for the fork.")
    return plan.request.run


def _acting(shape: Shape) -> set[str]:
    nodes = ((name, node) for name, node in shape["nodes"].items() if "duty" not in node)
    opaque = ("child", "flow")
    acting = {name for name, node in nodes if node["effect"] != "none" or node["kind"] in opaque}
    return acting - {edge["source"] for edge in shape["edges"] if edge["edge"] == "call"}


def _reachable(then: Fold, shape: Shape) -> set[str]:
    strands = then.strands.values()
    found = {strand.node for strand in strands if strand.phase in ("step", "entering")}
    sources = [strand.node for strand in strands] or [START]
    for source in sources:
        new = {edge["to"] for edge in shape["edges"] if edge["source"] == source} - found
        found |= new
        sources += new
    return found
