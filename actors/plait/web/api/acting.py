"""Routes that write. None returns a run's state, since that takes the scope `read`."""

from fastapi import APIRouter

from plait.client import Run
from plait.client.bulk import Action, BulkResult
from plait.machine.snapshot import moment
from plait.protocol.durations import seconds
from plait.protocol.errors import InvalidValue, NotAllowed
from plait.web import links
from plait.web.access import Answerer, Connected, Operator, Starter, by, require, require_approver
from plait.web.api import models
from plait.web.api.models import Cancel, Order, TheRun

router = APIRouter()
_PLAIN, _PLAIN_CANCEL = Order(), Cancel()


@router.post("/runs")
async def start(token: Starter, client: Connected, body: models.Start) -> models.Started:
    """Start a run, or find the one with this id and input. A `signal` also takes `answer`."""
    if first := body.signal:
        require(token, "answer")  # it reaches a run that exists, too
    if body.start_at is not None and body.delay is not None:
        raise InvalidValue("Give either delay or start_at, not both.")
    run: Run[object] = await client.start(
        body.graph,
        body.input,
        id=body.id,
        tenant=body.tenant,
        priority=body.priority,
        labels=body.labels,
        version=body.version,
        delay=body.start_at or body.delay,
        deadline=body.deadline,
        breakpoints=body.breakpoints,
        signal=(first.name, first.value) if first else None,
        signal_id=first.id if first else None,
        by=by(token),
        reason=body.reason,
    )
    return models.Started(id=run.id)


@router.post("/runs/{run}/signal", status_code=204)
async def signal(token: Answerer, run: TheRun, body: models.Signal) -> None:
    """Answer a wait with the token's roles, or add to a mailbox. One `id` counts once."""
    try:
        await run.signal(**dict(body), by=by(token), roles=token.roles)
    except NotAllowed:
        raise NotAllowed(
            f"The token {token.name!r} has none of the roles that {body.name!r} allows. "
            "Use a token that has."
        ) from None


@router.post("/runs/{run}/links")
async def link(token: Answerer, run: TheRun, body: models.NewLink) -> models.MadeLink:
    """Make a link that answers one open question in this token's name."""
    lasts = seconds(body.expires_in, "expires_in")
    path, expires = await links.offer(token, run, body.name, body.step, lasts)
    return models.MadeLink(path=path, expires=moment(expires))


@router.post("/runs/{run}/resolve", status_code=204)
async def resolve(token: Operator, run: TheRun, body: models.Resolve) -> None:
    """Settle a doubt. A `patch` or `result` takes a role of each `allow` the run has met."""
    if body.patch or body.result is not None:
        await require_approver(token, run)
    await run.resolve(
        body.doubt,
        happened=body.happened,
        patch=body.patch,
        result=body.result,
        by=by(token),
        reason=body.reason,
    )


@router.post("/runs/{run}/cancel", status_code=204)
async def cancel(token: Operator, run: TheRun, body: Cancel = _PLAIN_CANCEL) -> None:
    """Start no further step."""
    await run.cancel(undo=body.undo, by=by(token), reason=body.reason)


@router.post("/runs/{run}/pause", status_code=204)
async def pause(token: Operator, run: TheRun, body: Order = _PLAIN) -> None:
    """Hold a run and its children."""
    await run.pause(by=by(token), reason=body.reason)


@router.post("/runs/{run}/resume", status_code=204)
async def resume(token: Operator, run: TheRun, body: Order = _PLAIN) -> None:
    """Let a paused run go on."""
    await run.resume(by=by(token), reason=body.reason)


@router.post("/runs/{run}/retry", status_code=204)
async def retry(token: Operator, run: TheRun, body: Order = _PLAIN) -> None:
    """Take up what failed."""
    await run.retry(by=by(token), reason=body.reason)


@router.post("/bulk/{action}")
async def bulk(token: Operator, client: Connected, action: Action, body: models.Bulk) -> BulkResult:
    """Cancel, retry, pause or resume the runs that match. It also takes `read`."""
    require(token, "read")  # the answer lists runs
    return await client.bulk(action, **dict(body), by=by(token))


@router.post("/runs/{run}/edit", status_code=204)
async def edit(token: Operator, run: TheRun, body: models.Edit) -> None:
    """Set fields of a paused or failed run. It takes a role of each `allow` the run has met."""
    await require_approver(token, run)
    await run.edit(body.patch, by=by(token), reason=body.reason)


@router.post("/runs/{run}/fork")
async def fork(token: Operator, run: TheRun, body: models.Fork) -> models.Started:
    """Start a new run from a point of this one. It takes a role of each `allow` the run has met."""
    await require_approver(token, run)
    return models.Started(id=(await run.fork(**dict(body), by=by(token))).id)


@router.post("/runs/{run}/erase", status_code=204)
async def erase(token: Operator, run: TheRun, body: Order = _PLAIN) -> None:
    """Remove for good the payloads of an ended run, its children and its forks."""
    await run.erase(by=by(token), reason=body.reason)
