"""What every request passes before it is routed: who sends it, how often, and how much."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, TypeVar
from urllib.parse import quote

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plait.client.session import session_of
from plait.protocol.errors import Unavailable
from plait.web.access import client_of, tokens_of
from plait.web.api.files import UPLOAD
from plait.web.limits import Rate, check_json, read_body
from plait.web.problems import EXPECTED, problem
from plait.web.users import read_user_token

T = TypeVar("T")

RATE: Final = 100.0
_FORM: Final = 1 << 20  # anyone can send one, so it is kept small
_HEADERS: Final = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_ANY_ORIGIN: Final = (b"access-control-allow-origin", b"*")
_NO_TOKEN: Final = "Send a token as `Authorization: Bearer …`. `plait token create` makes one."
_NO_USER_TOKEN: Final = "Sign in again. This needs a user token that has not expired."


def is_api(path: str) -> bool:
    return path.startswith("/api/") or path == "/metrics"


class Gate:
    def __init__(self, app: ASGIApp, rate: float) -> None:
        self._app = app
        self._requests = Rate("requests with this token", rate, max(1, 5 * rate))
        self._forms = Rate("forms from this address", rate, max(1, 5 * rate))
        self._failures = Rate("failed sign-ins from this address", 1, 60)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if scope["path"] == "/chat":
            return await self._chat(scope, receive, send)
        request, api = Request(scope, receive), is_api(scope["path"])
        address = request.client.host if request.client else ""
        signing_in = (request.method, scope["path"]) == ("POST", "/signin")
        unread: list[Message] = []

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                if api:
                    message["headers"] = [*message["headers"], *_HEADERS]
                elif signing_in and 400 <= message["status"] < 429:
                    self._failures.spend(address)
            await send(message)

        try:
            if api:
                request.state.token = await self._authenticate(
                    request, tokens_of(request).find, _NO_TOKEN
                )
                # Routed undecoded, so that a slash in an id is not taken for part of the route.
                scope["path"] = quote(scope["raw_path"], safe="/%")
            elif signing_in:
                self._failures.check(address)
            elif request.method == "POST":
                self._forms.check(address)
                self._forms.spend(address)
            if (request.method, scope["path"]) != UPLOAD:  # which streams, under its own limit
                unread.append({"type": "http.request", "body": await _body(request, api)})
        except ClientDisconnect:
            return None
        except EXPECTED as error:
            return await problem(error)(scope, receive, answer)
        await self._app(scope, replay, answer)

    async def _chat(self, scope: Scope, receive: Receive, send: Send) -> None:
        """It takes only user tokens, and nothing else takes those. The route reads the body."""
        request = Request(scope, receive)

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], _ANY_ORIGIN]
            await send(message)

        try:
            if request.method != "OPTIONS":
                find = partial(read_user_token, session_of(client_of(request)).store)
                held = await self._authenticate(request, find, _NO_USER_TOKEN)
                request.state.user_token, request.state.token = held, held.signer
        except EXPECTED as error:
            return await problem(error)(scope, receive, answer)
        await self._app(scope, receive, answer)

    async def _authenticate(
        self, request: Request, find: Callable[[str], Awaitable[T | None]], remedy: str
    ) -> T:
        address = request.client.host if request.client else ""
        scheme, _, text = request.headers.get("authorization", "").partition(" ")
        text = text.strip() if scheme.lower() == "bearer" else ""
        key = hashlib.sha256(text.encode()).hexdigest()
        if key in self._requests:  # one that has worked goes on, whoever shares its address
            self._requests.check(key)
        else:
            self._failures.check(address)
        try:
            token = await find(text) if text else None
        except Unavailable:  # the cause names servers, and the caller is not known yet
            raise Unavailable("The log does not answer. Try again shortly.") from None
        if token is None:
            self._failures.check(address)
            self._failures.spend(address)
            raise HTTPException(401, remedy, {"WWW-Authenticate": "Bearer"})
        self._requests.check(key)
        self._requests.spend(key)
        return token


async def _body(request: Request, api: bool) -> bytes:
    most = 2 * session_of(client_of(request)).settings.max_value + _FORM if api else _FORM
    body = await read_body(request, most)
    if api and body:
        check_json(body)
    return body
