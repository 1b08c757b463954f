"""Workers, queues and versions."""

from fastapi import APIRouter, Request, Response

from plait.admin import Admin
from plait.audit.wording import span_text
from plait.web.access import Connected
from plait.web.console.rendering import Page, render
from plait.web.console.signin import Visitor

router = APIRouter(route_class=Page)


@router.get("/workers")
async def workers(request: Request, client: Connected, _: Visitor) -> Response:
    return render(request, "workers", status=await Admin(client).status(), span=span_text)
