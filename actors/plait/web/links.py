"""Links that answer one question, in the name and with the roles of the token that signed them."""

import base64
import hmac
import json
from dataclasses import dataclass
from typing import Final

from plait.client import Run
from plait.client.session import session_of
from plait.protocol.errors import AmbiguousWait, InvalidValue, NotAllowed, NotWaiting
from plait.protocol.names import check_name
from plait.store.tokens import Token, Tokens

LONGEST: Final = 90 * 86_400


@dataclass(frozen=True)
class AnswerLink:
    token: Token
    run: str
    name: str
    step: str


def make_link(token: Token, run: str, name: str, step: str, expires: float) -> str:
    """A path. `expires` is in seconds since 1970, by the log's clock."""
    claim = _encode(json.dumps([token.name, run, name, step, expires]).encode())
    return f"/answer/{claim}.{_signature(token, claim)}"


async def read_link(tokens: Tokens, text: str, now: float) -> AnswerLink:
    """`text` is the path or its last part. Raises `NotAllowed` unless the link holds."""
    claim, _, signature = text.removeprefix("/answer/").partition(".")
    invalid = NotAllowed("This link is incomplete or has been withdrawn. Ask for a new one.")
    try:
        signer, run, name, step, expires = json.loads(base64.urlsafe_b64decode(claim + "=="))
        check_name(signer, "The signer")
    except (ValueError, TypeError, RecursionError):
        raise invalid from None
    token = await tokens.named(signer)
    if token is None or "answer" not in token.scopes or not signature.isascii():
        raise invalid
    if not hmac.compare_digest(signature, _signature(token, claim)):
        raise invalid
    if now >= expires:
        raise NotAllowed("This link has expired. Ask for a new one.")
    return AnswerLink(token, run, name, step)


async def offer(
    token: Token, run: Run[object], name: str, step: str | None, lasts: float
) -> tuple[str, float]:
    """The link to a question that is open and that the token could answer, and when it expires."""
    if not 0 < lasts <= LONGEST:
        raise InvalidValue("A link must last for more than no time, and for at most 90 days.")
    if "answer" not in token.scopes:
        raise NotAllowed(f"The token {token.name!r} lacks the scope 'answer'. Use another.")
    waits = [each for each in (await run.snapshot()).waits if each.kind == "question"]
    waits = [each for each in waits if each.name == name and step in (None, each.step)]
    if not waits:
        raise NotWaiting(f"Run {run.id!r} has no open question {name!r:.80} to link to.")
    if len(waits) > 1:
        steps = ", ".join(each.step for each in waits[:20])
        raise AmbiguousWait(f"{name!r} is open more than once. Give one step of: {steps}.")
    [wait] = waits
    require_role(token, wait.name, wait.allow)
    expires = await session_of(run).store.read_time() + lasts
    return make_link(token, run.id, name, wait.step, expires), expires


def require_role(token: Token, wait: str, allow: list[str] | None) -> None:
    if allow is not None and not set(allow) & set(token.roles):
        raise NotAllowed(
            f"{wait!r} is for the roles {allow}, and the token {token.name!r} has none of them. "
            "Use a token that has."
        )


def _signature(token: Token, claim: str) -> str:
    return _encode(hmac.digest(token.secret, b"link:" + claim.encode(), "sha256"))


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
