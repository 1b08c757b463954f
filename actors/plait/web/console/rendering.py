"""Pages, replies to forms, and refusals."""

import json
import re
import shlex
from collections.abc import Callable, Coroutine
from datetime import datetime
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.exceptions import HTTPException

from plait.audit.wording import printable, time_text
from plait.client.unserved import worker_command
from plait.machine.snapshot import moment
from plait.protocol import errors
from plait.protocol.names import short_digest
from plait.protocol.shares import DEFAULT_PRIORITY
from plait.web.access import form_key
from plait.web.console.standing import badge
from plait.web.problems import status_of

HEADERS: Final = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # with no-referrer, a form's Origin is "null"
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LONGEST: Final = 20_000


def url(path: str, **query: object) -> str:
    """Ids go in the query, where a slash or `..` means nothing."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def shown(value: Any) -> str:
    """Text as it is, and the rest as JSON, with whatever is invisible spelt out."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    return "\n".join(map(printable, text.expandtabs(4).split("\n")))


def _clipped(text: str) -> str:
    more = len(text) - _LONGEST
    return text if more <= 0 else f"{text[:_LONGEST]}… ({more:,} more characters)"


def _with_code(message: str) -> Markup:
    """One of Plait's own, which has its commands between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def _moment(time: float | datetime) -> datetime:
    return time if isinstance(time, datetime) else moment(time)


_assets = sorted(Path(__file__).with_name("static").iterdir())
_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "url": url,
    "badge": badge,
    "worker_command": worker_command,
    "DEFAULT_PRIORITY": DEFAULT_PRIORITY,
    "digest": short_digest,
    "edition": short_digest(*(each.read_text("utf-8") for each in _assets))[:8],
}
_templates.filters |= {
    "shown": shown,
    "clipped": _clipped,
    "with_code": _with_code,
    "quoted": shlex.quote,
    "counted": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
    "iso": lambda time: _moment(time).isoformat(timespec="seconds"),
    "utc": lambda time: time_text(_moment(time).timestamp()),
}


def render(request: Request, template: str, code: int = 200, /, **context: Any) -> Response:
    token = getattr(request.state, "visitor", None)
    context |= {"token": token, "key": form_key(token) if token else "", "here": request.url.path}
    text = _templates.get_template(f"{template}.html").render(context)
    return HTMLResponse(text.encode(errors="backslashreplace"), code)


def done(request: Request, message: str, then: str | None = None) -> Response:
    """The script stays on its page. Without it, the browser goes on to `then`."""
    if _from_script(request):
        return JSONResponse({"message": message})
    if then:
        return RedirectResponse(then, 303)
    return render(request, "notice", title="Done", message=message)


class Page(APIRoute):
    """A route whose refusals are for people to read."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def serve(request: Request) -> Response:
            try:
                response = await handle(request)
            except HTTPException as error:
                response = _refusal(request, error.status_code, error.detail)
            except RequestValidationError as error:
                first = error.errors()[0]
                message = f"The address has a bad {first['loc'][-1]!r}: {first['msg']}."
                response = _refusal(request, 422, message)
            except errors.PlaitError as error:
                response = _refusal(request, status_of(error), str(error))
            response.headers.update(HEADERS)
            return response

        return serve


def _from_script(request: Request) -> bool:
    return request.headers.get("accept") == "application/json"


def _refusal(request: Request, code: int, message: str) -> Response:
    if _from_script(request):
        return JSONResponse({"message": printable(message)}, code)
    if code == 401 and request.method == "GET" and not request.url.path.startswith("/answer/"):
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(url("/signin", next=None if wanted == "/" else wanted), 303)
    if request.method == "POST":
        return render(request, "notice", code, title="That was refused", message=message)
    return render(request, "notice", code, title="Nothing to show", message=message)
