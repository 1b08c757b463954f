"""Which of a provider's errors may pass, and what to do about the others."""

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Final

from plait.graph.outcomes import Fail, Retry

TOO_LONG: Final = "Shorten the conversation; for an agent, set max_messages."
_BILLING: Final = ("insufficient_quota", "spend_limit_reached", "billing_", "credit balance")
_CONTEXT: Final = ("context_length", "context length", "context size", "prompt is too long")
_LONGEST_WAIT: Final = 86_400.0
# An error within a stream comes with status 200, so its type has to stand for the status.
_STATUSES: Final = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "request_too_large": 413,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_exceeded": 429,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "data_residency_mismatch": 400,
}


class Reported(Exception):
    """An error that came as an ordinary event of a stream."""

    def __init__(self, body: Any) -> None:
        self.body = body


def cut_off() -> Retry:
    return Retry("the stream ended before the reply did")


def truncated() -> Fail:
    return Fail("the reply was cut short by its limit of tokens. Raise max_tokens.")


def refused(why: str | None) -> Fail:
    return Fail(f"the model refused ({why or 'no reason given'}). Change the request or the model.")


def classify(error: Exception, key_remedy: str) -> Fail | Retry:
    if isinstance(error, Fail | Retry):
        return error
    body, status = getattr(error, "body", None), getattr(error, "status_code", 200)
    if body is None and status == 200:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        return Retry(f"no whole reply came: {type(error).__name__}: {error}{cause}")
    if isinstance(body, dict):
        body = body.get("error") or body
    detail = body if isinstance(body, dict) else {"message": body}
    kinds = [str(kind) for name in ("code", "type") if (kind := detail.get(name))]
    label = " ".join(kinds[:1] if status == 200 else [str(status), *kinds[:1]]) or "error"
    said = f"{label}: {str(detail.get('message') or body or 'no message').rstrip('.')}."
    if status == 200:
        known = (int(kind) if kind.isdecimal() else _STATUSES.get(kind) for kind in kinds)
        status = next(filter(None, known), 500)
    whole = str(body).lower()
    if status == 402 or (status < 500 and any(sign in whole for sign in _BILLING)):
        return Fail(f"{said} Add credit, or raise the account's spending limit.")
    if status == 413 or any(sign in whole for sign in _CONTEXT):
        return Fail(f"{said} {TOO_LONG}")
    if status in (408, 409, 429) or status >= 500:
        headers = getattr(getattr(error, "response", None), "headers", {})
        return Retry(said, after=retry_after(headers, time.time()))
    remedies = {401: key_remedy, 403: key_remedy, 404: "Check the model's name, and base_url."}
    return Fail(f"{said} {remedies.get(status, 'Correct the settings, tools or messages.')}")


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        text = headers.get(name, "")
        try:
            wait = float(text) * unit
        except ValueError:
            wait = mktime_tz(date) - now if (date := parsedate_tz(text)) else math.nan
        if wait > 0:
            return min(wait, _LONGEST_WAIT)
    return None
