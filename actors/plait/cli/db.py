"""`plait db`."""

import typer

from plait.admin.restore import clear_marks, mark_restored
from plait.cli.options import By, Json, Reason, Where, argument, command, option, switch, who
from plait.cli.terminal import say, say_json
from plait.client.session import attributed
from plait.protocol.errors import InvalidSetting, InvalidValue
from plait.store import make_database
from plait.store.upgrade import migrations

db = typer.Typer(help="Look after the log's database.", no_args_is_help=True)


@db.command()
@command
async def upgrade(
    where: Where,
    grant: list[str] | None = option(
        "Let this PostgreSQL user read and write the data, but not change the tables.",
        metavar="USER",
    ),
    json: Json = False,
) -> None:
    """Create the log's schema, or bring it up to date."""
    from plait.store.postgres.database import PostgresDatabase  # asyncpg is slow to import

    settings = where.settings
    database = make_database(settings.log, settings.namespace)
    if grant and not isinstance(database, PostgresDatabase):
        raise InvalidSetting("SQLite has no users. Leave out --grant, or check PLAIT_LOG.")
    try:
        await database.open()
        say(f"Namespace {settings.namespace} has schema {len(migrations())}, the newest.", err=json)
        if isinstance(database, PostgresDatabase):
            for user in grant or ():
                vacuums = await database.grant(user)
                say(f"{user} may read and write its data.", err=json)
                if not vacuums:
                    only = "Before PostgreSQL 17, only the owner's `plait erase` vacuums."
                    say((only, "warn"), err=json)
    finally:
        await database.close()
    if json:
        say_json(
            {"namespace": settings.namespace, "schema": len(migrations()), "granted": grant or []}
        )


@db.command()
@command
async def restored(
    where: Where,
    runs: list[str] | None = argument("With --clear: these runs.", None, metavar="[RUN…]"),
    clear: bool = switch("--clear", "Take the mark off runs and their children."),
    all: bool = switch("--all", "With --clear: every run, and the schedules too."),
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Mark the runs after a restore, so that no tool is repeated. Do it before workers start."""
    if clear and bool(runs) == all:
        raise InvalidValue("Give --clear either the ids of runs, or --all.")
    if not clear and (runs or all):
        raise InvalidValue(
            "Run ids and --all work only with --clear. To mark the runs, leave them out."
        )
    payload = attributed(who(by), reason)
    async with where.session() as session:
        connection = session.connection
        if clear:
            count = await clear_marks(connection.store, None if all else runs, payload)
        else:
            count = await mark_restored(connection, payload)
    if json:
        return say_json({"cleared" if clear else "marked": count})
    if clear:
        return say(f"Marks cleared: {count}. Steps that are in doubt stay so.")
    say(f"Runs marked: {count}. Their children, and the ticks due until now, will be marked too.")
    if connection.broker.shared:
        say("The queues are cleared.")
    elif not connection.store.database.local:
        say(("No queue was cleared. If you use RabbitMQ, repeat this with PLAIT_BROKER.", "warn"))
    say("Runs that started after the backup are unknown to the log.")
