"""Which of a provider's errors may pass, and what to do about the others."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Final

from plait.agents.messages import Message
from plait.graph.outcomes import Fail, Retry

TOO_LONG: Final = "Shorten the request: its last message, its system prompt, or its list of tools."
STALE_THINKING: Final = r"invalid \W?(signature|data)\W? in \W?(redacted_)?thinking"
_BILLING: Final = re.compile(
    r"insufficient_quota|spend_limit_reached|billing_|credit balance|api usage limits"
    r"|insufficient balance|spending limit|limit: 0\b"
)
_CONTEXT: Final = re.compile(
    r"context.(length|size|window|limit)|(prompt|input) is too long|maximum prompt length"
    r"|input token count.*exceeds|reduce the length of the messages|maximum model length"
)
_POLICY: Final = re.compile(
    r"the model refused \(|content.(management )?(policy|filter)|usage polic|content exists risk"
    r"|data_inspection_failed|prohibited_content",
    re.I,
)
_NO_FILES: Final = re.compile(
    r"(image|audio|file|multi-?modal)\w*( inputs?)? (is|are) (not|only) supported"
    r"|not support (image|audio|file|multi-?modal|vision)|not a multi-?modal model"
    r"|required for image input|endpoints found that support image"
)
_SETUP: Final = re.compile(
    r"^40[1-4]\b|Add credit, or raise|Check the model's name|api_key=|no key has|pip install"
    r"|cannot call tools"
)
_MALFORMED: Final = re.compile(
    r"tool_use_failed|json_validate_failed|output_parse_failed|malformed_function_call"
)
_WAIT: Final = re.compile(
    r"(?:try again in|retry in|retry after|retrydelay\W+)\s*((?:\d+(?:\.\d+)? ?[a-z]+ ?)+)"
)
_SECONDS: Final = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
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


def no_calls() -> Retry:
    return Retry(
        "the reply claims to call tools, and has no call. If this lasts, check the server's "
        "parser of tool calls"
    )


def check_answered(message: Message) -> None:
    if not message["content"].strip() and not message.get("tool_calls"):
        raise Retry("the reply is empty: it has no text and no tool call")


def is_overflow(error: Fail) -> bool:
    return TOO_LONG in str(error) or bool(_CONTEXT.search(str(error).lower()))


def is_refusal(error: Fail) -> bool:
    """Whether it is about what was said, so that the same words would be refused again."""
    return bool(_POLICY.search(str(error)))


def is_about_setup(error: Fail) -> bool:
    """Whether it is about a key, an account or a model's name, so that no message would pass."""
    return bool(_SETUP.search(str(error)))


def rejection(error: Exception) -> str:
    """What a server said of a request that it would not begin. For any other error, nothing."""
    rejected = getattr(error, "status_code", None) in (400, 422)
    return str(getattr(error, "body", None) or error) if rejected else ""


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
    if body is None:
        body = str(error)
    if isinstance(body, list) and body:  # as Gemini sends it
        body = body[0]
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
    if _MALFORMED.search(f"{kinds} {said}".lower()):
        return Retry(f"the model's reply was malformed: {said}")
    if _NO_FILES.search(whole):  # which some servers say with status 500
        return Fail(f"{said} This model cannot take such a file. Use one that can.")
    wait = _wait_in(whole)
    # Alibaba gives its limit for a minute the code that OpenAI gives to an empty account.
    unpaid = _BILLING.search(whole) and "allocated quota exceeded" not in whole
    if status == 402 or (status < 500 and unpaid):
        return Fail(f"{said} Add credit, or raise the account's spending limit.")
    if status == 429 and "request too large" in whole:
        return Fail(f"{said} Lower max_tokens, or raise the account's rate limit. {TOO_LONG}")
    if status == 413 or (status != 429 and _CONTEXT.search(whole)):
        return Fail(f"{said} {TOO_LONG}")
    if status in (408, 409, 429) or status >= 500:
        headers = getattr(getattr(error, "response", None), "headers", {})
        return Retry(said, after=retry_after(headers, time.time()) or wait)
    if _POLICY.search(whole):
        return refused(said)
    if re.search(r"api key not valid|incorrect api key", whole):  # a 400 at Gemini and xAI
        status = 401
    remedies = {401: key_remedy, 403: key_remedy, 404: "Check the model's name, and base_url."}
    return Fail(f"{said} {remedies.get(status, 'Correct the settings, tools or messages.')}")


def _wait_in(text: str) -> float | None:
    """Such as "try again in 1m2.5s". An error within a stream has no headers to say it."""
    found = _WAIT.search(text)
    parts = re.findall(r"([\d.]+) ?(ms|mil|[smhd])", found[1]) if found else []
    return min(sum(float(n) * _SECONDS[unit] for n, unit in parts), _LONGEST_WAIT) or None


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
