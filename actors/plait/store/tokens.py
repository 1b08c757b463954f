"""Named tokens. The log keeps only their hashes."""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, get_args

from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.names import check_name
from plait.protocol.values import pack, unpack
from plait.store.database import Database, execute

Scope = Literal["read", "start", "answer", "operate", "chat"]
SCOPES: Final[tuple[Scope, ...]] = get_args(Scope)


@dataclass(frozen=True)
class Token:
    name: str
    scopes: list[str]
    roles: list[str]
    created: float
    revoked: float | None
    secret: bytes = field(repr=False)  # it signs the token's links, which so die with it


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, name: str, scopes: Collection[str], roles: Collection[str] = ()) -> str:
        """The token itself, which cannot be had again. A name is never used twice."""
        if unknown := set(scopes) - set(SCOPES):
            raise InvalidValue(f"There is no scope {min(unknown)!r:.40}. Use: {', '.join(SCOPES)}.")
        text = f"plait_{secrets.token_urlsafe(32)}"
        data = pack([sorted(set(scopes)), sorted({check_name(role, "A role") for role in roles})])
        row = (check_name(name, "A token's name"), _digest(text), secrets.token_bytes(32), data)
        if not await execute(self._database, "insert_token", *row):
            raise Conflict(f"There is, or was, a token named {name!r}. Choose another name.")
        return text

    async def find(self, text: str) -> Token | None:
        return _live(await self._database.fetch("find_token", _digest(text)))

    async def named(self, name: str) -> Token | None:
        return _live(await self._database.fetch("read_token", name))

    async def live_names(self) -> set[str]:
        return {name for (name,) in await self._database.fetch("list_live_token_names")}

    async def all(self) -> list[Token]:
        return [_token(row) for row in await self._database.fetch("list_tokens")]

    async def revoke(self, name: str) -> None:
        if not await execute(self._database, "revoke_token", check_name(name, "A token's name")):
            raise InvalidValue(f"There is no token named {name!r}. `plait token ls` lists them.")


def _digest(text: str) -> bytes:
    """A token is 256 random bits, so a quick hash is enough."""
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _token(row: Sequence[Any]) -> Token:
    name, secret, data, created, revoked = row
    scopes, roles = unpack(data)
    return Token(name, scopes, roles, created, revoked, secret)


def _live(rows: Sequence[Sequence[Any]]) -> Token | None:
    return next((token for token in map(_token, rows) if token.revoked is None), None)
