"""Workers, queues and versions."""

from fastapi import APIRouter, Request, Response

from plait.admin import Admin
from plait.admin.status import QueueStatus
from plait.audit.wording import span_text
from plait.web.access import Connected
from plait.web.console.rendering import Page, render
from plait.web.console.signin import Visitor

router = APIRouter(route_class=Page)


@router.get("/workers")
async def workers(request: Request, client: Connected, _: Visitor) -> Response:
    status = await Admin(client).status()
    shares = [(queue, *share) for queue in status.queues for share in _shares(queue)]
    return render(request, "workers", status=status, shares=shares, span=span_text)


def _shares(queue: QueueStatus) -> list[tuple[str | None, int]]:
    """The largest tenants, and then all others together."""
    rest = queue.scheduled - sum(queue.tenants.values())
    return [*queue.tenants.items(), *([(None, rest)] if queue.tenants and rest > 0 else [])]
