"""`plait db`."""

from typing import Annotated

import typer

from plait.cli.options import Json, Where, command
from plait.cli.terminal import say, say_json
from plait.core.errors import InvalidSetting
from plait.log import make_database
from plait.log.upgrade import migrations

db = typer.Typer(help="Look after the log's database.", no_args_is_help=True)


@db.command()
@command
async def upgrade(
    where: Where,
    grant: Annotated[
        list[str] | None,
        typer.Option(metavar="USER", help="Give this PostgreSQL user rights to the data only."),
    ] = None,
    json: Json = False,
) -> None:
    """Create the log's schema, or bring it up to date."""
    from plait.log.postgres import PostgresDatabase  # asyncpg is slow to import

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
