"""Links that answer one question, in the name and with the roles of the token that signed them."""

import base64
import hmac
import json
from dataclasses import dataclass

from plait.client import Run
from plait.client.session import session_of
from plait.protocol.errors import AmbiguousWait, NotAllowed, NotWaiting
from plait.protocol.names import check_name
from plait.store.links import check_signer, link_to, signature
from plait.store.tokens import Token, Tokens


@dataclass(frozen=True)
class AnswerLink:
    token: Token
    run: str
    name: str
    step: str


async def read_link(tokens: Tokens, text: str, now: float) -> AnswerLink:
    """`text` is the path or its last part. Raises `NotAllowed` unless the link holds."""
    claim, _, signed = text.removeprefix("/answer/").partition(".")
    invalid = NotAllowed("This link is incomplete or has been withdrawn. Ask for a new one.")
    try:
        signer, run, name, step, expires = json.loads(base64.urlsafe_b64decode(claim + "=="))
        check_name(signer, "The signer")
    except (ValueError, TypeError, RecursionError):
        raise invalid from None
    token = await tokens.named(signer)
    if token is None or "answer" not in token.scopes or not signed.isascii():
        raise invalid
    if not hmac.compare_digest(signed, signature(token, claim)):
        raise invalid
    if now >= expires:
        raise NotAllowed("This link has expired. Ask for a new one.")
    return AnswerLink(token, run, name, step)


async def offer(
    token: Token, run: Run[object], name: str, step: str | None, lasts: float
) -> tuple[str, float]:
    """The link to a question that is open and that the token could answer, and when it expires."""
    check_signer(token, lasts)
    waits = [each for each in (await run.snapshot()).waits if each.kind == "question"]
    waits = [each for each in waits if each.name == name and step in (None, each.step)]
    if not waits:
        raise NotWaiting(f"Run {run.id!r} has no open question {name!r:.80} to link to.")
    if len(waits) > 1:
        steps = ", ".join(each.step for each in waits[:20])
        raise AmbiguousWait(f"{name!r} is open more than once. Give one step of: {steps}.")
    return await link_to(session_of(run).store, token, run.id, waits[0], lasts)
