"""One order for many runs. It is shown first, and then given to the runs that were shown."""

import json
from collections import defaultdict
from typing import Any, Final

from fastapi import APIRouter, Request, Response

from plait.client import bulk
from plait.client.bulk import Action, BulkOrder
from plait.client.control import DONE
from plait.client.session import Session, check_ref, session_of
from plait.machine.rows import RunRow
from plait.protocol.errors import InvalidValue
from plait.web.access import Connected, by, require
from plait.web.console.finding import Filtered, RunFilter
from plait.web.console.rendering import Page, render
from plait.web.console.signin import Visitor, posted

router = APIRouter(route_class=Page)
MOST: Final = 1000  # which a person can still look through, and a form can carry
_MOVED_ON: Final = "it has changed since it was shown"


def _order(do: Action, filter: RunFilter, **said: Any) -> BulkOrder:
    """It is given the runs by their ids, and checks their status again under their locks."""
    if not filter.given:
        raise InvalidValue(f"Filter the list of runs first, to say which to {do}.")
    return BulkOrder(action=do, status=filter.status or None, all=not filter.status, **said)


@router.get("/bulk")
async def preview(
    request: Request, client: Connected, token: Visitor, do: Action, filter: Filtered
) -> Response:
    require(token, "operate")
    session, order = session_of(client), _order(do, filter)
    matching = await session.store.find_ids(children=False, **filter.wanted())
    chosen: list[str] = []
    refused: dict[str, str] = {}
    checked = 0
    while checked < len(matching) and len(chosen) < MOST:
        page = matching[checked : checked + min(bulk.PAGE, MOST - len(chosen))]
        trial = await order.give(session, page, dry_run=True)
        chosen, refused, checked = (
            chosen + trial.changed,
            refused | trial.refused,
            checked + len(page),
        )
    runs = await _rows(session, chosen)
    return render(
        request,
        "bulk",
        do=do,
        done=DONE[do],
        given=False,
        filters=filter.given,
        runs=runs,
        shown=json.dumps({run.id: run.control for run in runs}, ensure_ascii=False),
        refused=_by_reason(refused),
        matched=len(matching),
        needless=checked - len(chosen) - len(refused),
        unchecked=len(matching) - checked,
    )


@router.post("/bulk")
async def give(
    request: Request, client: Connected, token: Visitor, do: Action, filter: Filtered
) -> Response:
    sent = await posted(request, token, "operate")
    session, shown = session_of(client), _read_shown(sent.get("runs", ""))
    reason = sent.get("reason", "").strip() or None
    order = _order(do, filter, undo="undo" in sent, by=by(token), reason=reason)
    # One that has had an order since is left alone, so a form that is sent twice acts once.
    same = [run.id for run in await _rows(session, [*shown]) if run.control == shown[run.id]]
    result = await order.give(session, same, dry_run=False)
    changed = set(result.changed)
    left = {id: result.refused.get(id, _MOVED_ON) for id in shown if id not in changed}
    return render(
        request,
        "bulk",
        do=do,
        done=DONE[do],
        given=True,
        filters=filter.given,
        runs=await _rows(session, result.changed),
        refused=_by_reason(left),
    )


def _read_shown(text: str) -> dict[str, Any]:
    try:
        shown = json.loads(text)
    except (ValueError, RecursionError):
        shown = None
    if not isinstance(shown, dict) or len(shown) > MOST:
        raise InvalidValue("This form does not say which runs were shown. Choose them again.")
    return {check_ref(id): control for id, control in shown.items()}


async def _rows(session: Session, ids: list[str]) -> list[RunRow]:
    found = await session.store.runs(ids)
    return [found[id] for id in ids if id in found]


def _by_reason(refused: dict[str, str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for run, why in refused.items():
        found[why].append(run)
    return found
