"""`plait encryption` and `plait reencrypt`."""

import sys
from dataclasses import replace
from typing import Annotated

import typer

from plait.cli.options import Json, Where, Yes, argument, command
from plait.cli.terminal import confirm, say, say_either, say_json
from plait.protocol.errors import InvalidValue
from plait.store import reencrypt as rewriting
from plait.store.encryption.key_file import key_id, new_key, read_keys, write_keys
from plait.store.keyring import spent_keys
from plait.store.reencrypt_files import encrypt_blobs

File = Annotated[str, typer.Argument(metavar="FILE", help="The file of encryption keys.")]

encryption = typer.Typer(help="Make and rotate encryption keys.", no_args_is_help=True)


@encryption.command()
def new(file: File, json: Json = False) -> None:
    """Make a key file."""
    write_keys(file, [made := new_key()], replace=False)
    if json:
        return say_json({"id": key_id(made)})
    say(f"Wrote key {key_id(made)} to {file}. Point PLAIT_ENCRYPTION_KEY at it.")
    say(("Keep a copy: without it, nobody can read the log.", "warn"))


@encryption.command()
def add(file: File, json: Json = False) -> None:
    """Begin a rotation: add a key that can decrypt, but is not yet used to encrypt."""
    write_keys(file, [*read_keys(file), made := new_key()], replace=True)
    if json:
        return say_json({"id": key_id(made)})
    say(f"Added key {key_id(made)}. Give every process this file, and then:")
    say(f"  plait encryption use {file} {key_id(made)}")


@encryption.command()
def use(
    file: File,
    id: str = argument("The key's id, as `plait encryption add` printed it."),
    json: Json = False,
) -> None:
    """Encrypt new values with this key from now on."""
    keys = {key_id(each): each for each in read_keys(file)}
    if id not in keys:
        raise InvalidValue(f"{file} has no key of that id. It has: {', '.join(keys)}.")
    write_keys(file, [keys.pop(id), *keys.values()], replace=True)
    done = f"Key {id} now writes. `plait reencrypt` brings the log and its workers over to it."
    say_either(json, {"id": id}, done)


@encryption.command()
@command
async def drop(where: Where, file: File, yes: Yes = False, json: Json = False) -> None:
    """End a rotation: remove the keys that the log no longer needs."""
    async with replace(where, encryption_key=file).session(reading=True) as session:
        spent = await spent_keys(session.store.database)
    keys = {key_id(each): each for each in read_keys(file)}
    going = ", ".join(ids := [id for id in keys if id in spent])
    if ids and not yes:
        confirm(f"Remove {going}? Older backups, and other logs that use this file, may need it.")
    if ids:
        write_keys(file, [each for id, each in keys.items() if id not in spent], replace=True)
    none = "No key can be dropped yet. Run `plait reencrypt` first."
    say_either(json, {"removed": ids}, f"Removed {going} from {file}." if ids else none)


@command
async def reencrypt(where: Where, json: Json = False) -> None:
    """Encrypt the whole log with the current key. Workers can keep running meanwhile."""

    def progress(count: int) -> None:
        if sys.stderr.isatty():
            typer.echo(f"{count:,} so far\r", nl=False, err=True)

    async with where.session(reading=True) as session:
        log = session.store
        count = await rewriting.reencrypt(log, progress)
        count += await encrypt_blobs(log, session.connection.files)
        spent = await spent_keys(log.database)
    file = where.settings.encryption_key or ""
    ids = [id for id in map(key_id, read_keys(file)) if id in spent]
    if json:
        return say_json({"id": log.cipher.writing, "rewritten": count, "unneeded": ids})
    say(f"Values rewritten under key {log.cipher.writing}: {count:,}.")
    if going := ", ".join(ids):
        say(f"This log no longer needs {going}. To remove it: plait encryption drop {file}")
