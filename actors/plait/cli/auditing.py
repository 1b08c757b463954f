"""`keygen`, `export` and `verify`."""

import os
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import typer

from plait.audit.receipts import read_receipt, write_receipt
from plait.audit.records.export import export_lines
from plait.audit.records.file_source import FileSource
from plait.audit.records.files import replacing
from plait.audit.records.source import Source
from plait.audit.verify import Verification
from plait.audit.verify import verify as check
from plait.cli.options import Json, Where, command, option, switch
from plait.cli.sources import RunOrFile, open_source, progress
from plait.cli.terminal import say, say_json
from plait.cli.verdict import say_report
from plait.protocol.errors import UnreadableLog
from plait.protocol.files import ids_in
from plait.protocol.seals import key_id
from plait.signing import public_key, write_keys


def keygen(
    output: str = option(
        "Writes NAME.pem and NAME.pub.", "--output", "-o", default=..., metavar="NAME"
    ),
    json: Json = False,
) -> None:
    """Make a private key for signing runs' logs, and the public key that verifies them."""
    secret, public = write_keys(output)
    id = key_id(public_key(str(public)))
    if json:
        return say_json({"id": id, "private": str(secret), "public": str(public)})
    say((f"Key {id}", "title"))
    say(f"{secret} is secret. Give it to every router, with --signing-key or PLAIT_SIGNING_KEY.")
    say(f"{public} is for auditors: plait verify RUN --key {public}")


@command
async def export(
    where: Where,
    run: RunOrFile,
    output: str = option(
        "Where to write; - for stdout.", "--output", "-o", default=..., metavar="FILE"
    ),
    no_payloads: bool = switch(
        "--no-payloads",
        "Leave out all values, and keep only which process did what. It still verifies.",
    ),
    json: Json = False,
) -> None:
    """Write a run, its children and its graph's shape as one JSON Lines file."""
    from plait.admin import exported_files
    from plait.admin.retention import check_replaceable  # `verify FILE` does without the client

    piped, ids = output == "-", set[str]()
    if not piped:
        check_replaceable(output, run)
    async with open_source(where, run) as source:
        payloads = not no_payloads and (not isinstance(source, FileSource) or source.payloads)
        runs, events, done = await source.runs(), await source.count(), 0
        with (
            nullcontext(sys.stdout) if piped else replacing(Path(output)) as file,
            progress("Exporting", events, shown=not file.isatty()) as tell,
        ):
            async for line in export_lines(source, payloads=payloads):
                file.write(line)
                ids |= ids_in(line.encode()) if payloads else set()
                if (done := done + 1) % 500 == 0:
                    tell(done)
            if not piped:
                await _export_files(where, source, ids, Path(output))
    if piped:
        if ids:
            typer.echo("The run's files were left out. To export them too, give -o FILE.", err=True)
    elif json:
        say_json({"file": output, "runs": runs, "events": events, "payloads": payloads})
    else:
        say(f"Wrote {events:,} events to {output}", "." if payloads else ", without payloads.")
        if ids and (folder := exported_files.folder_of(Path(output))).is_dir():
            say(f"The run's files are in {folder}. Keep the two together.")


async def _export_files(where: Where, source: Source, ids: set[str], export: Path) -> None:
    from plait.admin import exported_files

    if not ids:
        exported_files.clear(export)
    elif isinstance(source, FileSource):
        exported_files.copy(source.path, export)
    else:
        async with where.session(reading=True) as session:
            await exported_files.write(session.connection.files, ids, export)


@command
async def verify(
    where: Where,
    run: RunOrFile,
    key: list[str] | None = option(
        "A public key to trust. You can give several.", metavar="NAME.pub"
    ),
    strict: bool = switch(
        "--strict",
        "Also fail if the last events are not signed, or values are missing "
        "with no logged erasure.",
    ),
    receipt: Path | None = option(
        "A receipt that you saved earlier. Fail unless the log still has its event.", metavar="FILE"
    ),
    save_receipt: Path | None = option(
        "If the run verifies, write a receipt with which to detect later changes.", metavar="FILE"
    ),
    json: Json = False,
) -> int:
    """Check that the logs of a run and its children are unchanged. Exit with 1 if they are not."""
    keys = {public_key(path) for path in key or ()}
    # A receipt is replaced only by one that follows from it.
    older = save_receipt if save_receipt and os.path.exists(save_receipt) else None
    receipts = [read_receipt(path) for path in (receipt, older) if path]
    try:
        async with open_source(where, run) as source:
            with progress("Verifying", await source.count()) as tell:
                report = await check(source, keys, strict=strict, receipts=receipts, progress=tell)
    except UnreadableLog as error:
        report = Verification(run, sorted(map(key_id, keys)), problems=[str(error)])
    if save_receipt and report.ok and report.receipt:
        write_receipt(save_receipt, max([report.receipt, *receipts], key=lambda each: each.seq))
    if json:
        receipt_json = report.receipt._asdict() if report.receipt and report.ok else None
        say_json({"ok": report.ok, **asdict(report), "receipt": receipt_json})
    else:
        say_report(report)
    return int(not report.ok)
