"""Signing the links that answer one question, in the name and with the roles of a token."""

from typing import Final

from plait.machine.snapshot import Wait
from plait.protocol.errors import InvalidValue, NotAllowed
from plait.store.signatures import signed
from plait.store.store import Store
from plait.store.tokens import Token

LONGEST: Final = 90 * 86_400


def check_signer(token: Token, lasts: float) -> None:
    if not 0 < lasts <= LONGEST:
        raise InvalidValue("A link must last for more than 0 seconds, and at most 90 days.")
    if "answer" not in token.scopes:
        raise NotAllowed(f"The token {token.name!r} lacks the scope 'answer'. Use another.")


async def link_to(
    store: Store, token: Token, run: str, wait: Wait, lasts: float
) -> tuple[str, float]:
    """The link's path, and when it expires."""
    require_role(token, wait.name, wait.allow)
    expires = await store.read_time() + lasts
    return make_link(token, run, wait.name, wait.step, expires), expires


def make_link(token: Token, run: str, name: str, step: str, expires: float) -> str:
    """A path. `expires` is in seconds since 1970, by the log's clock."""
    return "/answer/" + signed(token, "link", [run, name, step, expires])


def require_role(token: Token, wait: str, allow: list[str] | None) -> None:
    if allow is not None and not set(allow) & set(token.roles):
        raise NotAllowed(
            f"{wait!r} is for the roles {allow}, and the token {token.name!r} has none of them. "
            "Use a token that has."
        )
