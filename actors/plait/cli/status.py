"""`status`, and `dead ls`, `resend` and `drop`."""

from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, replace
from typing import Annotated

import typer

from plait.admin import Admin, dead_letters
from plait.admin.status import QueueStatus, Status
from plait.cli.options import Json, Where, Yes, command
from plait.cli.terminal import confirm, say, say_either, say_json, say_table
from plait.client.session import Session
from plait.client.unserved import worker_command
from plait.protocol.durations import describe
from plait.protocol.errors import InvalidSetting, Unavailable

Ids = Annotated[
    list[str] | None, typer.Argument(metavar="ID…", help="The messages' ids, from `plait dead ls`.")
]
All = Annotated[bool, typer.Option("--all", help="Every dead letter.")]

dead = typer.Typer(
    help="List, resend or drop dead letters, which are messages that no worker could read.",
    no_args_is_help=True,
)


@command
async def status(where: Where, json: Json = False) -> None:
    """Show the workers, the work that waits for them, and any work that no worker takes."""
    try:
        async with where.client() as client:
            found = await Admin(client).status()
    except Unavailable:
        if not _has_broker(where):
            raise
        async with where.client(reading=True) as client:  # the log alone can tell the rest
            found = replace(await Admin(client).status(), dead_letters=None)
    if json:
        return say_json(asdict(found))
    _say_tables(found)
    for queue in found.queues:
        if queue.unserved:
            say(
                (f"No worker serves {queue.name}, which has work. ", "warn"),
                f"Start `{worker_command(queue.name)}` with the code of {queue.graph!r} "
                f"version {queue.version!r}.",
            )
    if found.marked:
        say(
            (f"Runs marked after a restore: {found.marked}. ", "warn"),
            "Once they have redone what the restore lost, use `plait db restored --clear`.",
        )
    if found.dead_letters is None:
        say(("The broker does not answer, so dead letters are unknown.", "bad"))
    elif found.dead_letters:
        say((f"Dead letters: {found.dead_letters}. ", "warn"), "Read them with `plait dead ls`.")
    elif _has_broker(where):
        say("No dead letters.")


def _say_tables(found: Status) -> None:
    if workers := [[w.id, str(w.claimed), " ".join(w.queues)] for w in found.workers]:
        say_table(["WORKER", "CLAIMED", "QUEUES"], workers)
    else:
        say(("No worker is running.", "warn"))
    say()
    rows = []
    for queue in found.queues:
        age = describe(round(queue.oldest_age)) if queue.scheduled else "-"
        figures = (queue.scheduled, age, queue.claimed, queue.doubts, queue.consumers)
        rows.append([queue.name, *map(str, figures)])
    if rows:
        say_table(["QUEUE", "BACKLOG", "OLDEST", "CLAIMED", "DOUBTS", "CONSUMERS"], rows)
        say()
    if rows := [row for queue in found.queues for row in _tenant_rows(queue)]:
        say_table(["QUEUE", "TENANT", "BACKLOG"], rows)
        say()


def _tenant_rows(queue: QueueStatus) -> list[list[str]]:
    rows = [[queue.name, tenant, str(count)] for tenant, count in queue.tenants.items()]
    if rows and (rest := queue.scheduled - sum(queue.tenants.values())) > 0:
        rows.append([queue.name, "(the rest)", str(rest)])
    return rows


@dead.command("ls")
@command
async def list_dead(where: Where, json: Json = False) -> None:
    """List dead letters, oldest first, without removing them."""
    async with _with_broker(where) as session:
        letters = await session.connection.broker.read_dead_letters()
        found = [dead_letters.summarize(session.connection, each) for each in letters]
    if json:
        return say_json([asdict(each) for each in found])
    if not found:
        return say("No dead letters.")
    rows = []
    for each in found:
        about = f"unreadable: {each.unreadable}" if each.unreadable else " ".join(each.runs)
        rows.append([each.id, each.queue or "unknown", each.reason, str(each.size), about[:100]])
    return say_table(["ID", "QUEUE", "REASON", "BYTES", "RUNS"], rows)


@dead.command("resend")
@command
async def resend(where: Where, ids: Ids = None, all: All = False, json: Json = False) -> None:
    """Send dead letters to their queues again. No step runs twice because of it."""
    async with _with_broker(where) as session:
        letters = await dead_letters.choose(session.connection, ids, all)
        sent = await dead_letters.resend(session.connection, letters)
    if json:
        return say_json({"sent": sent, "left": len(letters) - sent})
    say(f"Sent again: {sent}.")
    if left := len(letters) - sent:
        say((f"Not resent, as their queue is unknown: {left}. Use `plait dead drop`.", "warn"))


@dead.command("drop")
@command
async def drop(
    where: Where, ids: Ids = None, all: All = False, yes: Yes = False, json: Json = False
) -> None:
    """Delete dead letters. No work is lost, because the log has it."""
    async with _with_broker(where) as session:
        letters = await dead_letters.choose(session.connection, ids, all)
    if letters and not yes:  # with no connection open, since asking blocks the loop
        confirm(f"Delete dead letters ({len(letters)})?")
    async with _with_broker(where) as session:
        await dead_letters.drop(session.connection, letters)
    say_either(json, {"dropped": len(letters)}, f"Dropped: {len(letters)}.")


def _has_broker(where: Where) -> bool:
    return where.settings.broker not in (None, "memory://")


def _with_broker(where: Where) -> AbstractAsyncContextManager[Session]:
    if not _has_broker(where):
        raise InvalidSetting("Dead letters are kept in RabbitMQ. Set PLAIT_BROKER, or --broker.")
    return where.session()
