"""The application: the API, chats, the console and the probes, behind one gate."""

import asyncio
from typing import Any, Final

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute

from plait.admin.metrics import CONTENT_TYPE, render_metrics
from plait.client import Client
from plait.client.session import session_of
from plait.protocol.errors import Unavailable
from plait.web import console
from plait.web.access import Connected, Reader
from plait.web.api import acting, files, reading
from plait.web.chat import served
from plait.web.gate import RATE, Gate
from plait.web.problems import EXPECTED, Problem, problem

_PROBLEM: Final = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
_PROBLEMS: Final[dict[int | str, dict[str, Any]]] = {
    "4XX": {"description": "Refused", "content": _PROBLEM},
    503: {"description": "The log or the broker is away", "content": _PROBLEM},
}
probes = APIRouter()


@probes.get("/healthz")
async def healthz(client: Connected) -> dict[str, str]:
    """The process is alive."""
    if connection := session_of(client).opened:
        connection.health.require_alive()
    return {"status": "ok"}


@probes.get("/readyz", responses={503: {"model": Problem}})
async def readyz(client: Connected) -> dict[str, str]:
    """The log answers."""
    try:
        connection = session_of(client).connection
        await asyncio.wait_for(connection.store.read_time(), 3)
    except (Unavailable, TimeoutError):  # the cause names servers, and this route is open
        raise Unavailable("The log does not answer.") from None
    if reason := connection.health.problem:
        raise Unavailable(f"Not ready: {reason}.")
    return {"status": "ok"}


@probes.get("/metrics", response_class=PlainTextResponse)
async def metrics(_: Reader, client: Connected) -> Response:
    """Backlogs, doubts and dead letters, for Prometheus."""
    return Response(await render_metrics(session_of(client).connection), media_type=CONTENT_TYPE)


def create_app(client: Client, *, rate: float = RATE) -> FastAPI:
    """`client` must be open while the app serves. `rate` is in requests a second for each token."""
    app = FastAPI(
        title="Plait",
        version="1",
        openapi_url=None,  # and with it the pages that would load scripts from elsewhere
        redirect_slashes=False,
        generate_unique_id_function=_operation_id,
    )
    app.state.client, app.state.stopping = client, False
    for router in (reading.router, acting.router, files.router, served.for_hosts):
        app.include_router(router, prefix="/api/v1", responses=_PROBLEMS)
    app.include_router(probes, responses=_PROBLEMS)

    @app.get("/api/v1/openapi.json", responses=_PROBLEMS)
    async def openapi(_: Reader) -> dict[str, Any]:
        """This document."""
        return app.openapi()

    app.include_router(served.for_users, include_in_schema=False)  # AG-UI specifies it
    app.include_router(console.router, include_in_schema=False)
    console.install(app)
    for kind in EXPECTED:
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Gate, rate=rate)
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    return problem(error)


def _operation_id(route: APIRoute) -> str:
    return route.name
