"""Who is asking, and whether they may."""

import hmac
from typing import Annotated, Any, Final

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer

from plait.client import Client, Run
from plait.client.session import Authenticated, session_of
from plait.protocol.names import root_of
from plait.protocol.records import Question
from plait.store.links import require_role
from plait.store.tokens import Scope, Token, Tokens

COOKIE: Final = "plait_token"
_SCHEME: Final = HTTPBearer(scheme_name="token", auto_error=False)


def client_of(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


def tokens_of(request: Request) -> Tokens:
    return Tokens(session_of(client_of(request)).store.database)


def bearer(scope: Scope) -> Any:
    """For the API, which takes no cookie, and so cannot be reached from another site."""

    async def check(request: Request, _: Annotated[object, Depends(_SCHEME)]) -> Token:
        return require(request.state.token, scope)  # the gate has found it

    return Security(check, scopes=[scope])


def require(token: Token, scope: Scope) -> Token:
    if scope not in token.scopes:
        raise HTTPException(
            403, f"The token {token.name!r} lacks the scope {scope!r}. Use another."
        )
    return token


async def require_approver(token: Token, run: Run[Any]) -> None:
    """To change or copy what was put up for approval takes a role that could approve it."""
    log = session_of(run).store
    root = root_of((await session_of(run).row(run.id)).id)
    for member in [root, *(row.id for row in await log.descendants(root))]:
        async for event in log.events(member):
            if isinstance(event.record, Question):
                require_role(token, event.node or "", event.record.allow)


def by(token: Token) -> str:
    return Authenticated(token.name)


def form_key(token: Token) -> str:
    """What the console's forms carry, and another site cannot know."""
    return hmac.new(token.secret, b"form", "sha256").hexdigest()


Connected = Annotated[Client, Depends(client_of)]
Reader = Annotated[Token, bearer("read")]
Starter = Annotated[Token, bearer("start")]
Answerer = Annotated[Token, bearer("answer")]
Operator = Annotated[Token, bearer("operate")]
Host = Annotated[Token, bearer("chat")]  # an application that signs its own users in
