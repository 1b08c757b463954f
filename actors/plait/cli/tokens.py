"""`token` and `link`: who may use the server."""

from typing import Annotated

import typer

from plait.cli.options import Json, RunId, Where, argument, command, option
from plait.cli.terminal import say_either, say_json, say_table
from plait.client import Client
from plait.client.session import session_of
from plait.machine.snapshot import moment
from plait.protocol.durations import seconds
from plait.protocol.errors import InvalidValue
from plait.protocol.names import check_name
from plait.store.tokens import Tokens
from plait.web import links

token = typer.Typer(help="Make, list and revoke the tokens of `plait serve`.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="Whom the log names for its acts.")]


@token.command("create")
@command
async def create(
    where: Where,
    name: Name,
    scope: list[str] = option("read, start, answer or operate. Repeat it.", default=...),
    role: list[str] | None = option("A role for `allow=`. Repeat it."),
    json: Json = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    async with where.client(reading=True) as client:
        text = await _tokens(client).create(name, scope, role or ())
    say_either(json, {"name": name, "token": text}, text)


@token.command("ls")
@command
async def ls(where: Where, json: Json = False) -> None:
    """List the tokens, without their secrets."""
    async with where.client(reading=True) as client:
        found = await _tokens(client).all()
    if json:
        listed = [
            {"name": t.name, "scopes": t.scopes, "roles": t.roles}
            | {"created": _time(t.created), "revoked": _time(t.revoked)}
            for t in found
        ]
        return say_json(listed)
    rows = [[t.name, ",".join(t.scopes), ",".join(t.roles), _time(t.revoked) or ""] for t in found]
    say_table(["NAME", "SCOPES", "ROLES", "REVOKED"], rows)


@token.command("revoke")
@command
async def revoke(where: Where, name: Name, json: Json = False) -> None:
    """End a token, with its sign-ins, streams and links."""
    async with where.client(reading=True) as client:
        await _tokens(client).revoke(name)
    say_either(json, {"revoked": name}, f"Revoked {name}.", err=True)


@command
async def link(
    where: Where,
    run: RunId,
    name: str = argument("The wait's name.", metavar="NAME"),
    signer: str = option("The name of the token that answers.", "--as", default=...),
    step: str | None = option("Which question, if several are open."),
    expires_in: str = option("How long the link lasts.", default="3d"),
    base_url: str = option("Where `plait serve` is.", default="http://127.0.0.1:8765"),
    json: Json = False,
) -> None:
    """Print a link with which anyone can answer one open question."""
    async with where.client(reading=True) as client:
        found = await _tokens(client).named(check_name(signer, "A token's name"))
        if found is None:
            raise InvalidValue("--as must name a token in force. `plait token ls` lists them.")
        lasts = seconds(expires_in, "--expires-in")
        path, expires = await links.offer(found, client.run(run), name, step, lasts)
    url = base_url.rstrip("/") + path
    say_either(json, {"url": url, "expires": _time(expires)}, url)


def _tokens(client: Client) -> Tokens:
    return Tokens(session_of(client).store.database)


def _time(time: float | None) -> str | None:
    return None if time is None else moment(time).isoformat(timespec="seconds")
