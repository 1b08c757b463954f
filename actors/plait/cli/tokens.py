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
from plait.store.tokens import Token, Tokens
from plait.web import links, users

token = typer.Typer(help="Make, list and revoke the tokens of `plait serve`.", no_args_is_help=True)
Name = Annotated[
    str,
    typer.Argument(metavar="NAME", help="The token's name, which is logged with whatever it does."),
]


@token.command("create")
@command
async def create(
    where: Where,
    name: Name,
    scope: list[str] = option(
        "What it may do: read, start, answer, operate or chat. You can give several.", default=...
    ),
    role: list[str] | None = option(
        "A role in which it may answer waits that have `allow=`. You can give several."
    ),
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
    """Revoke a token. Its sign-ins, streams, links and user tokens stop working too."""
    async with where.client(reading=True) as client:
        await _tokens(client).revoke(name)
    say_either(json, {"revoked": name}, f"Revoked {name}.", err=True)


@token.command("user")
@command
async def for_user(
    where: Where,
    user: str = argument("The user's id in your application.", metavar="USER"),
    graph: str = option("The agent that they may chat with.", default=...),
    signer: str = option("The name of a token with the scope chat.", "--as", default=...),
    tenant: str | None = option("The tenant of their runs."),
    role: list[str] | None = option(
        "A role in which they may answer waits. The --as token must have it too."
    ),
    answers: list[str] = option(
        "The name of a wait without `allow=` that they may answer. You can give several.",
        default=["question"],
    ),
    expires_in: str = option("How long it lasts.", default="1h"),
    json: Json = False,
) -> None:
    """Print a token with which an end user reaches their own chats, and nothing else."""
    who = users.User(user, tenant=tenant, roles=role or (), answers=answers)
    async with where.client(reading=True) as client:
        log, lasts = session_of(client).store, seconds(expires_in, "--expires-in")
        text, expires = await users.issue(log, await _signer(client, signer), graph, who, lasts)
    say_either(json, {"token": text, "expires": _time(expires)}, text)


@command
async def link(
    where: Where,
    run: RunId,
    name: str = argument("The wait's name.", metavar="NAME"),
    signer: str = option("The name of the token that answers.", "--as", default=...),
    step: str | None = option("The step of the question, if several are open."),
    expires_in: str = option("How long the link lasts.", default="3d"),
    base_url: str = option(
        "The address at which people reach `plait serve`.", default="http://127.0.0.1:8765"
    ),
    json: Json = False,
) -> None:
    """Print a link with which anyone can answer one open question."""
    async with where.client(reading=True) as client:
        found = await _signer(client, signer)
        lasts = seconds(expires_in, "--expires-in")
        path, expires = await links.offer(found, client.run(run), name, step, lasts)
    url = base_url.rstrip("/") + path
    say_either(json, {"url": url, "expires": _time(expires)}, url)


async def _signer(client: Client, name: str) -> Token:
    if found := await _tokens(client).named(check_name(name, "A token's name")):
        return found
    raise InvalidValue("--as must name a token in force. `plait token ls` lists them.")


def _tokens(client: Client) -> Tokens:
    return Tokens(session_of(client).store.database)


def _time(time: float | None) -> str | None:
    return None if time is None else moment(time).isoformat(timespec="seconds")
