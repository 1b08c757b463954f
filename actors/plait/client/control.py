"""What people do to a run: cancel, pause, resume, retry, resolve, edit."""

from collections.abc import Mapping
from typing import Any, Final

from plait.client.patches import check_with_code, checked_patch
from plait.client.session import Session, attributed
from plait.machine.rows import StepRow
from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.names import SEPARATOR, step_ref
from plait.protocol.records import Pause, Resume, RunRetry
from plait.protocol.requests import CancelRequest, EditRequest, OrderRequest, ResolutionRequest

_DONE: Final[dict[type, str]] = {Pause: "paused", Resume: "resumed", RunRetry: "retried"}


async def order(session: Session, request: CancelRequest | OrderRequest) -> None:
    """Asking for what already holds, such as cancelling twice, changes nothing and is no error."""
    run = request.run
    done = "cancelled" if isinstance(request, CancelRequest) else _DONE[type(request.order)]
    [receipt] = await session.write(request)
    if receipt.refusal == "wrong_status":
        row = await session.row(run)
        why = f"it is {row.end or row.status}"
        if done == "retried" and row.end == "failed" and row.undo:
            why = "its tools have been undone. Start a new run"
        elif done == "retried":
            why += ", and only what has failed can be"
        raise Conflict(f"Run {run!r} cannot be {done}: {why}.")


async def retry(session: Session, run: str, by: str | None, reason: str | None) -> None:
    row = await session.row(run)
    only_doubts = row.end != "failed" and not (row.undo_failed or row.stall)
    doubts = await _doubts(session, run) if only_doubts else {}
    if doubts and not any([await _can_settle(session, *doubt) for doubt in doubts.values()]):
        raise Conflict(
            f"Run {run!r} is in doubt, and a retry could repeat an effect. Find out whether it "
            "happened, and say so with `resolve`."
        )
    await order(session, OrderRequest(run, attributed(by, reason), RunRetry()))


async def _can_settle(session: Session, run: str, step: StepRow) -> bool:
    row = await session.row(run)
    node = (await session.store.shapes.current(row.graph, row.version))["nodes"].get(step.node)
    if step.mark == "diverged":  # only finding that it happened would settle it
        return node is not None and "reconcile" in node and step.result != "not_done"
    return node is not None and (
        "reconcile" in node or node["effect"] == step.effect == "idempotent"
    )


async def resolve(
    session: Session,
    run: str,
    doubt_id: str | None,
    happened: bool,
    update: Mapping[str, Any] | None,
    by: str | None,
    reason: str | None,
) -> None:
    if not isinstance(happened, bool):
        raise InvalidValue(f"happened must be True or False; got {happened!r:.40}.")
    if update and not happened:
        raise InvalidValue("A patch is the result of a call that happened. Leave it out.")
    await session.row(run)
    doubts = await _doubts(session, run)
    if doubt_id is None and len(doubts) == 1:
        [doubt_id] = doubts
    if doubt_id not in doubts:
        listed = ", ".join(f"{id} ({step.node})" for id, (_, step) in list(doubts.items())[:20])
        which = f"has no doubt {doubt_id!r:.80}" if doubt_id else f"has {len(doubts)} doubts"
        remedy = f"Name one of: {listed}." if doubts else "Nothing is left to resolve."
        raise Conflict(f"Run {run!r} {which}. {remedy}")
    owner, step = doubts[doubt_id]
    row = await session.row(owner)
    shape = await session.store.shapes.read(row.shape)
    patch = checked_patch(shape, {} if update is None else update, session.settings.max_value)
    await check_with_code(session, row, patch, step.id)
    payload = attributed(by, reason, **({"patch": patch} if patch else {}))
    [receipt] = await session.write(
        ResolutionRequest(owner, payload, step.id, step.attempt, happened)
    )
    if receipt.refusal:
        raise Conflict(f"The doubt {doubt_id} of run {run!r} has just been settled otherwise.")


async def _doubts(session: Session, run: str) -> dict[str, tuple[str, StepRow]]:
    return {
        step_ref(owner, step.doubt_id).removeprefix(run + SEPARATOR): (owner, step)
        for owner, step in await session.store.open_steps(run)
        if step.phase == "doubt"
    }


async def edit(
    session: Session, run: str, update: Mapping[str, Any], by: str | None, reason: str | None
) -> None:
    while True:
        row = await session.row(run)
        shape = await session.store.shapes.read(row.shape)
        patch = checked_patch(shape, update, session.settings.max_value, replace=True)
        await check_with_code(session, row, patch)
        [receipt] = await session.write(
            EditRequest(run, attributed(by, reason, patch=patch), row.seq)
        )
        if receipt.refusal == "wrong_status":
            raise Conflict(
                f"Run {run!r} is {row.status}. Only a paused or failed run can be edited."
            )
        if receipt.event:
            return
