"""Errors as JSON: `{"error": KIND, "message": …}`."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Final

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from plait.protocol import errors

_STATUSES: Final[dict[type[Exception], int]] = {
    errors.NotAllowed: 403,
    errors.UnknownRun: 404,
    errors.UnknownGraph: 404,
    errors.InvalidValue: 422,
    errors.InvalidSetting: 503,
    errors.Unavailable: 503,
    errors.UnreadableLog: 503,
}
_KINDS: Final = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "NotAllowed",
    404: "NotFound",
    405: "MethodNotAllowed",
    408: "RequestTimeout",
    413: "TooLarge",
    422: "InvalidValue",
    429: "TooManyRequests",
}
EXPECTED: Final = (errors.PlaitError, HTTPException, RequestValidationError)


class Problem(BaseModel):
    error: str
    message: str


def status_of(error: Exception) -> int:
    return next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 409)


def problem(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status = error.status_code
        kind = _KINDS.get(status) or HTTPStatus(status).phrase.replace(" ", "")
        return _response(status, kind, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        flaws = [f"{'.'.join(map(str, e['loc'])):.100}: {e['msg']}." for e in error.errors()[:10]]
        return _response(422, "InvalidValue", " ".join(flaws))
    status = status_of(error)
    headers = {"Retry-After": "1"} if status == 503 else None
    return _response(status, type(error).__name__, str(error), headers)


def _response(
    status: int, kind: str, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    body = json.dumps({"error": kind, "message": message})
    return Response(body, status, headers, "application/json")
