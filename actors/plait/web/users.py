"""End users, and the tokens with which they reach `plait serve`.

A user token is stored nowhere. An API token signs it, so it ends when that one is revoked.
"""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Final

from plait.protocol.errors import InvalidGraph, InvalidValue, NotAllowed
from plait.protocol.names import MAX_NAME, check_name
from plait.protocol.shape import Shape
from plait.store.signatures import signed, verified
from plait.store.store import Store
from plait.store.tokens import Token, Tokens

MAILBOX: Final = "message"
LONGEST: Final = 30 * 86_400
_PREFIX: Final = "plaituser_"
_BY: Final = "user:"


@dataclass(frozen=True)
class User:
    """An end user of a chat. Their threads belong to their `id` and `tenant` together.

    They may answer a wait whose `allow` names one of their `roles`. A wait with no `allow` is meant
    for staff, so they may answer it only if its name is in `answers`.
    """

    id: str
    _: KW_ONLY
    tenant: str | None = None
    roles: Collection[str] = ()
    answers: Collection[str] = ("question",)

    def __post_init__(self) -> None:
        if len(check_name(self.id, "A user's id")) > (most := MAX_NAME - len(_BY)):
            raise InvalidValue(f"A user's id may have at most {most} characters.")
        if self.tenant is not None:
            check_name(self.tenant, "A tenant")
        for field in "roles", "answers":
            names = getattr(self, field)
            if isinstance(names, str) or not isinstance(names, Collection):
                raise InvalidValue(f"{field} must be a list of names; got {names!r:.60}.")
            checked = {check_name(name, f"A name in {field}") for name in names}
            object.__setattr__(self, field, tuple(sorted(checked)))


@dataclass(frozen=True)
class UserToken:
    signer: Token
    graph: str
    user: User
    expires: float  # in seconds since 1970, by the log's clock


def name_in_log(user: User) -> str:
    return _BY + user.id


def check_agent(shape: Shape) -> None:
    mailbox = shape["nodes"].get(MAILBOX)
    if not (mailbox and "mailbox" in mailbox and "answer" in shape["reducers"]):
        raise InvalidGraph(
            f"{shape['name']!r} cannot be served as a chat, since it takes no messages. "
            "Make it with agent(…), or with adopt(…, chat=True)."
        )


async def issue(
    log: Store, signer: Token, graph: str, user: User, lasts: float
) -> tuple[str, float]:
    """A user token, and when it expires."""
    if not 0 < lasts <= LONGEST:
        raise InvalidValue("A user token must last for more than 0 seconds, and at most 30 days.")
    if "chat" not in signer.scopes:
        raise NotAllowed(f"The token {signer.name!r} lacks the scope 'chat'. Use another.")
    if lacking := set(user.roles) - set(signer.roles):
        raise NotAllowed(
            f"The token {signer.name!r} lacks the role {min(lacking)!r}, so it cannot give it to "
            "a user. Use a token that has it."
        )
    check_agent(await log.shapes.current(check_name(graph, "A graph's name")))
    expires = await log.read_time() + lasts
    claims = [graph, user.id, user.tenant, user.roles, user.answers, expires]
    return _PREFIX + signed(signer, "user", claims), expires


async def read_user_token(log: Store, text: str) -> UserToken | None:
    """None unless it holds."""
    if not (found := await verified(Tokens(log.database), "user", text.removeprefix(_PREFIX))):
        return None
    signer, [graph, id, tenant, roles, answers, expires] = found
    user = User(id, tenant=tenant, roles=roles, answers=answers)
    return UserToken(signer, graph, user, expires) if await log.read_time() < expires else None
