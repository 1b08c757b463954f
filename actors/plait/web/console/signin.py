"""The cookie, and the checks on every form."""

import hmac
import re
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from plait.store.tokens import Scope, Token
from plait.web.access import COOKIE, form_key, require, tokens_of
from plait.web.console.rendering import Page, render

router = APIRouter(route_class=Page)


async def _visitor(request: Request) -> Token:
    text = request.cookies.get(COOKIE)
    token = await tokens_of(request).find(text) if text else None
    if token is None:
        raise HTTPException(401, "You are signed out. Sign in again in another tab, and go on.")
    request.state.visitor = token
    return require(token, "read")


Visitor = Annotated[Token, Depends(_visitor)]


async def own_form(request: Request) -> dict[str, str]:
    """The fields of a form that one of these pages has sent."""
    origin = request.headers.get("origin", "")
    # Only the browser can tell, when a proxy has changed the Host.
    vouched = request.headers.get("sec-fetch-site") == "same-origin"
    if not vouched and origin.partition("://")[2] != request.headers.get("host"):
        raise HTTPException(403, "This form came from another site. Use the console's own page.")
    async with request.form(max_files=0) as form:
        return {name: str(value).replace("\r\n", "\n") for name, value in form.items()}


async def posted(request: Request, token: Token, scope: Scope) -> dict[str, str]:
    form = await own_form(request)
    if not hmac.compare_digest(
        form.get("key", "").encode(errors="replace"), form_key(token).encode()
    ):
        raise HTTPException(403, "This form is from another sign-in. Reload the page.")
    require(token, scope)
    return form


def _local(address: str) -> str:
    return address if re.fullmatch(r"/[a-z]*(\?[!-~]*)?", address) else "/"


@router.get("/signin")
async def signin_page(request: Request, next: str = "/") -> Response:
    return render(request, "signin", next=_local(next), error="")


@router.post("/signin")
async def sign_in(request: Request) -> Response:
    form = await own_form(request)
    text, then = form.get("token", "").strip().rpartition("#")[2], _local(form.get("next", ""))
    token = await tokens_of(request).find(text)
    if token is None:
        error = "That token is unknown, or has been revoked. Ask for a new one."
        return render(request, "signin", 401, next=then, error=error)
    if "read" not in token.scopes:
        error = "The console needs a token with the scope 'read', and this one lacks it."
        return render(request, "signin", 403, next=then, error=error)
    response = RedirectResponse(then, 303)
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, text, httponly=True, samesite="strict", secure=secure)
    return response


@router.post("/signout")
async def sign_out(request: Request, token: Visitor) -> Response:
    await posted(request, token, "read")
    response = RedirectResponse("/signin", 303)
    response.delete_cookie(COOKIE, httponly=True, samesite="strict")
    return response
