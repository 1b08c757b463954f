"""Chats in `plait serve`, where a user token says who is asking, and for which agent."""

import asyncio
from collections.abc import Awaitable
from datetime import datetime
from typing import Final

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict

from plait.client.session import session_of
from plait.machine.snapshot import moment
from plait.protocol.durations import seconds
from plait.web.access import Connected, Host
from plait.web.api.models import Name, Span
from plait.web.api.streams import attend
from plait.web.chat.errors import ChatError
from plait.web.chat.routes import respond
from plait.web.users import User, UserToken, issue

_PREFLIGHT: Final = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "authorization, *",
    "Access-Control-Max-Age": "7200",
}
for_users, for_hosts = APIRouter(), APIRouter()


class NewUserToken(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    graph: Name
    user: Name
    tenant: Name | None = None
    roles: list[Name] = []
    answers: list[Name] = ["question"]
    expires_in: Span = "1h"


class MadeUserToken(BaseModel):
    token: str
    expires: datetime


@for_hosts.post("/user-tokens")
async def user_token(token: Host, client: Connected, body: NewUserToken) -> MadeUserToken:
    """Make a token with which one end user reaches their own threads with one agent, at /chat."""
    user = User(body.user, tenant=body.tenant, roles=body.roles, answers=body.answers)
    lasts = seconds(body.expires_in, "expires_in")
    text, expires = await issue(session_of(client).store, token, body.graph, user, lasts)
    return MadeUserToken(token=text, expires=moment(expires))


@for_users.get("/chat")
@for_users.post("/chat")
async def chat(request: Request, client: Connected) -> Response:
    held: UserToken = request.state.user_token  # the gate has read it

    async def guard(work: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(held.expires - session_of(client).store.now()):
                await attend(request, work)
        except (TimeoutError, HTTPException):
            raise ChatError("signed_out") from None

    return await respond(request, client, held.graph, held.user, guard)


@for_users.options("/chat", status_code=204)
async def preflight() -> Response:
    """A page of any origin may call, since the route takes no cookie."""
    return Response(status_code=204, headers=_PREFLIGHT)
