"""What people do to a run: cancel, pause, resume and edit."""

from collections.abc import Mapping
from typing import Any, Final

from plait.client.patches import check_with_code, checked_patch
from plait.client.session import Session, attributed
from plait.machine.rows import RunRow
from plait.protocol.errors import Conflict
from plait.protocol.records import Pause, Resume, RunRetry
from plait.protocol.requests import CancelRequest, EditRequest, OrderRequest

DONE: Final = {"cancel": "cancelled", "pause": "paused", "resume": "resumed", "retry": "retried"}
_ACTIONS: Final[dict[type, str]] = {Pause: "pause", Resume: "resume", RunRetry: "retry"}


async def order(session: Session, request: CancelRequest | OrderRequest) -> None:
    """Asking for what already holds, such as cancelling twice, changes nothing and is no error."""
    run = request.run
    action = "cancel" if isinstance(request, CancelRequest) else _ACTIONS[type(request.order)]
    [receipt] = await session.write(request)
    if receipt.refusal == "wrong_status":
        why = why_not(await session.row(run), retry=action == "retry")
        raise Conflict(f"Run {run!r} cannot be {DONE[action]}: {why}.")


def why_not(run: RunRow, *, retry: bool) -> str:
    """Why its status rules out an order."""
    if retry and run.end == "failed" and run.undo:
        return "its tools have been undone. Start a new run"
    return f"it is {run.end or run.status}" + ", and only what has failed can be retried" * retry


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
