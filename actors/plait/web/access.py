"""Who is asking, and whether they may."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Annotated, Final

from fastapi import Depends, HTTPException, Request

from plait.client import Client
from plait.client.session import Authenticated
from plait.web.tokens import Scope, Token, Tokens

COOKIE: Final = "plait_token"


def client_of(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


def tokens_of(request: Request) -> Tokens:
    return Tokens(client_of(request)._session.wire.log.database)


def bearer(scope: Scope) -> Callable[[Request], Awaitable[Token]]:
    """For the API, which takes no cookie, and so cannot be reached by a request from another site."""

    async def check(request: Request) -> Token:
        scheme, _, text = request.headers.get("authorization", "").partition(" ")
        token = await tokens_of(request).find(text.strip()) if scheme.lower() == "bearer" else None
        if token is None:
            message = "Send a token as `Authorization: Bearer …`. `plait token create` makes one."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        return require(token, scope)

    return check


def require(token: Token, scope: Scope) -> Token:
    if scope not in token.scopes:
        raise HTTPException(403, f"The token {token.name!r} lacks the scope {scope!r}.")
    return token


def by(token: Token) -> str:
    return Authenticated(token.name)


def form_key(token: Token) -> str:
    """What the console's forms carry, and another site cannot know."""
    return hmac.new(token.secret, b"form", "sha256").hexdigest()


Connected = Annotated[Client, Depends(client_of)]
Reader = Annotated[Token, Depends(bearer("read"))]
Starter = Annotated[Token, Depends(bearer("start"))]
Answerer = Annotated[Token, Depends(bearer("answer"))]
Operator = Annotated[Token, Depends(bearer("operate"))]
