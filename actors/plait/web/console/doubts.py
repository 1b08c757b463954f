"""The resolving of a call that is in doubt."""

from fastapi import APIRouter, Request, Response

from plait.web.access import Connected, by, require_approver
from plait.web.console.forms import read_json
from plait.web.console.rendering import Page, done, url
from plait.web.console.signin import Visitor, posted

router = APIRouter(route_class=Page)


@router.post("/problems")
async def resolve(
    request: Request, client: Connected, token: Visitor, run: str, doubt: str, happened: bool
) -> Response:
    sent = await posted(request, token, "operate")
    patch, result = (sent.get(name, "").strip() for name in ("patch", "result"))
    if patch or result:
        await require_approver(token, client.run(run))
    await client.run(run).resolve(
        doubt,
        happened=happened,
        patch=read_json(patch, "The result") if patch else None,
        result=read_json(result, "The result") if result else None,
        by=by(token),
        reason=sent.get("reason", "").strip() or None,
    )
    said = "The run goes on." if happened else "The call will be made again."
    return done(request, f"Resolved. {said}", url("/run", id=run))
