"""What people do about steps that have failed or are in doubt: retry and resolve."""

import json
from collections.abc import Mapping
from typing import Any, Final

from plait.client.control import order
from plait.client.patches import check_with_code, checked_patch, checked_result
from plait.client.session import Session, attributed
from plait.graph.plain import plain_data
from plait.machine.journal import LoggedCall
from plait.machine.rows import RunRow, StepRow
from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.names import SEPARATOR, flow_of, step_ref
from plait.protocol.records import RunRetry
from plait.protocol.requests import OrderRequest, ResolutionRequest
from plait.protocol.shape import Shape

_OF_AN_AGENT: Final = {"call", "next", "result"}  # its fields in format 1
_NO_DOUBTS: Final = (
    "`plait show` says where it stands. If its worker has just died, a tool is in doubt only once "
    "another worker has noticed, which takes one lease (10 seconds by default)."
)


async def retry(session: Session, run: str, by: str | None, reason: str | None) -> None:
    if await could_repeat(session, await session.row(run)):
        raise Conflict(
            f"Run {run!r} is in doubt, and a retry could repeat an effect. Find out whether it "
            "happened, and say so with `resolve`."
        )
    await order(session, OrderRequest(run, attributed(by, reason), RunRetry()))


async def could_repeat(session: Session, run: RunRow) -> bool:
    """Whether all that a retry would take up is doubts that only a person can settle."""
    if run.end == "failed" or run.undo_failed or run.stall or "in_doubt" not in run.tally:
        return False
    doubts = (await _doubts(session, run.id)).values()
    return bool(doubts) and not any([await _can_settle(session, *doubt) for doubt in doubts])


async def _can_settle(session: Session, run: str, step: StepRow) -> bool:
    row = await session.row(run)
    nodes = (await session.store.shapes.current(row.graph, row.version))["nodes"]
    if node := nodes.get(step.declared or ("" if flow_of(step.id) else step.node)):
        reconciles, effect = "reconcile" in node, node["effect"]
    elif logged := await _call(session, row, step):
        reconciles, effect = logged.call.grace is not None, logged.call.effect
    else:
        return False
    if step.mark == "diverged":  # only finding that it happened would settle it
        return reconciles and step.result != "not_done"
    return reconciles or effect == step.effect == "idempotent"


async def _call(session: Session, run: RunRow, step: StepRow) -> LoggedCall | None:
    if not (flow_of(step.id) and step.duty == "node"):
        return None
    return (await session.connection.cache.fold(run.id, run.seq)).flows.call(step.id)


async def resolve(
    session: Session,
    run: str,
    doubt_id: str | None,
    happened: bool,
    update: Mapping[str, Any] | None,
    result: Any,
    by: str | None,
    reason: str | None,
) -> None:
    if not isinstance(happened, bool):
        raise InvalidValue(f"happened must be True or False; got {happened!r:.40}.")
    if update and not happened:
        raise InvalidValue("A patch is the result of a call that happened. Leave it out.")
    if result is not None and not happened:
        raise InvalidValue("Only a call that happened has a result. Leave it out.")
    await session.row(run)
    doubts = await _doubts(session, run)
    if doubt_id is None and len(doubts) == 1:
        [doubt_id] = doubts
    for id, (_, step) in doubts.items():  # a conversion may have renamed it since it was seen
        if step.was and doubt_id == id.removesuffix(step.doubt_id) + f"{step.was}@{step.attempt}":
            doubt_id = id
    if doubt_id not in doubts:
        listed = ", ".join(f"{id} ({step.node})" for id, (_, step) in list(doubts.items())[:20])
        count = len(doubts) or "no"
        which = f"has no doubt {doubt_id!r:.80}" if doubt_id else f"has {count} doubts"
        remedy = f"Name one of: {listed}." if doubts else _NO_DOUBTS
        raise Conflict(f"Run {run!r} {which}. {remedy}")
    owner, step = doubts[doubt_id]
    row, update = await session.row(owner), {} if update is None else update
    read = _tool_result if step.declared else _call_result if flow_of(step.id) else _node_patch
    said = await read(session, row, step, update, result) if happened else {}
    payload = attributed(by, reason, **said)
    [receipt] = await session.write(
        ResolutionRequest(owner, payload, step.id, step.attempt, happened)
    )
    if receipt.refusal:
        raise Conflict(f"The doubt {doubt_id} of run {run!r} has just been settled otherwise.")


async def _call_result(
    session: Session, run: RunRow, step: StepRow, update: Mapping[str, Any], result: Any
) -> dict[str, Any]:
    if update:
        raise InvalidValue(
            f"{step.node!r} is a call, and sets no field. In place of a patch, give what it would "
            "have returned, with result= or --result."
        )
    if (logged := await _call(session, run, step)) is None:
        if result is not None:
            raise InvalidValue(f"{step.node!r} is an undo, which has no result. Leave it out.")
        return {}
    try:
        plain = checked_result(logged, result, "result", session.settings.max_value)
    except InvalidValue:
        if result is not None:
            raise
        raise InvalidValue(
            f"Its flow needs what {step.node!r} returned, which cannot be None. "
            "Give it with result= (--result)."
        ) from None
    return {} if plain is None else {"result": plain}


async def _tool_result(
    session: Session, run: RunRow, step: StepRow, update: Mapping[str, Any], result: Any
) -> dict[str, Any]:
    """An agent's call has a result for the model, and may have changed the state."""
    if isinstance(update, Mapping) and "result" in update:
        if result is not None:
            raise InvalidValue("Give the result either with result= or in patch=, and not both.")
        result, update = update["result"], {k: v for k, v in update.items() if k != "result"}
    said = plain_data({"result": result}, "the result", session.settings.max_value)
    return await _node_patch(session, run, step, update, None) | ({} if result is None else said)


async def _node_patch(
    session: Session, run: RunRow, step: StepRow, update: Mapping[str, Any], result: Any
) -> dict[str, Any]:
    shape, limit = await session.store.shapes.read(run.shape), session.settings.max_value
    if result is not None:
        if not is_of_format_1(shape):
            raise InvalidValue(
                f"{step.node!r} is a node, whose result is the fields that it sets. "
                "Give them with patch= (--patch)."
            )
        if update:
            raise InvalidValue("Give either result= or patch=, and not both.")
        plain = plain_data({"result": result}, "the result", limit)["result"]
        text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        update = {"result": text}
    patch = checked_patch(shape, update, limit)
    await check_with_code(session, run, patch, step.id)
    return {"patch": patch} if patch else {}


def is_of_format_1(shape: Shape) -> bool:
    """Such an agent's tools are nodes, which set the field `result`."""
    return shape["reducers"].keys() >= _OF_AN_AGENT


async def _doubts(session: Session, run: str) -> dict[str, tuple[str, StepRow]]:
    return {
        step_ref(owner, step.doubt_id).removeprefix(run + SEPARATOR): (owner, step)
        for owner, step in await session.store.open_steps(run)
        if step.phase == "doubt"
    }
