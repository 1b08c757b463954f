"""What people do to a run: cancel, pause, resume and edit."""

from collections.abc import Mapping
from typing import Any, Final

from plait.client.patches import check_with_code, checked_patch
from plait.client.session import Session, attributed
from plait.protocol.errors import Conflict
from plait.protocol.records import Pause, Resume, RunRetry
from plait.protocol.requests import CancelRequest, EditRequest, OrderRequest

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
