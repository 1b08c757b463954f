"""Links that answer one question, in the name and with the roles of the token that signed them."""

from dataclasses import dataclass

from plait.client import Run
from plait.client.session import session_of
from plait.protocol.errors import AmbiguousWait, NotAllowed, NotWaiting
from plait.store.links import check_signer, link_to
from plait.store.signatures import verified
from plait.store.tokens import Token, Tokens


@dataclass(frozen=True)
class AnswerLink:
    token: Token
    run: str
    name: str
    step: str


async def read_link(tokens: Tokens, text: str, now: float) -> AnswerLink:
    """`text` is the path or its last part. Raises `NotAllowed` unless the link holds."""
    found = await verified(tokens, "link", text.removeprefix("/answer/"))
    if found is None or "answer" not in found[0].scopes:
        raise NotAllowed("This link is incomplete or has been withdrawn. Ask for a new one.")
    token, [run, name, step, expires] = found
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
