"""A site's folder. Everything is checked and written aside first, and then moved into place."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final
from urllib.parse import quote, urlsplit

from plait.audit.records.source import Source
from plait.audit.site.crashtests import read_crashtest
from plait.audit.site.family import Family
from plait.audit.site.pages import write_family, write_front
from plait.audit.site.record import RECORD, Record, SiteEntry, folder_name
from plait.audit.site.stories import FOLDERS, FileReader
from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.names import check_name

_STAGE: Final = ".plait-stage"


class Site:
    def __init__(self, record: Record, folder: Path, payloads: bool) -> None:
        self.record, self._folder, self._payloads = record, folder, payloads

    async def add(self, source: Source, files: FileReader | None = None) -> SiteEntry:
        """With `files`, it also gets the bytes of those that the story shows."""
        before = self.record.runs.get(source.run)
        # What was withheld stays so: an old export, or a forgotten flag, must not bring it back.
        withheld = before.withheld if before else None
        family = Family(source, withheld or (None if self._payloads else "asked"))
        await family.survey(before.heads if before else {})
        for run in family.threads:  # one command may name a run twice, the second time erased
            shutil.rmtree(self._folder / _STAGE / "runs" / folder_name(run), ignore_errors=True)
        await write_family(self._folder / _STAGE, self._folder, family, files)
        entry = self.record.runs[source.run] = family.entry()
        return entry

    def add_crashtest(self, path: Path) -> None:
        key, test = read_crashtest(path, time.time())
        test = self.record.crashtests.setdefault(key, test)
        if not self._payloads:
            test.withhold()


@contextmanager
def publishing(
    folder: Path, *, payloads: bool = True, title: str | None = None, base_url: str | None = None
) -> Iterator[Site]:
    """The site changes only if the block ends without an error."""
    try:
        with _held(folder):
            record, stage = _read(folder), folder / _STAGE
            if title is not None:
                record.title = check_name(title, "--title")
            if base_url is not None:
                record.base_url = _base(base_url)
            shutil.rmtree(stage, ignore_errors=True)  # what a killed publisher left
            try:
                yield Site(record, folder, payloads)
                _finish(record, stage, folder)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise InvalidValue(
            f"Cannot publish to {folder}: {error.strerror or error}. "
            "Give -o a folder that you can write to, and publish again."
        ) from None


def _finish(record: Record, stage: Path, folder: Path) -> None:
    private = {run.graph for run in record.runs.values() if run.withheld}
    public = {run.graph for run in record.runs.values()} - private
    for test in record.crashtests.values():
        may_quote = test.graph not in public if test.sensitive is None else test.sensitive
        if may_quote or test.graph in private:
            test.withhold()
    write_front(stage, record, time.time())
    # The record goes first, so that a folder that is left half done is known as a site.
    (stage / RECORD).write_text(record.model_dump_json(indent=1), encoding="utf-8")
    (stage / RECORD).replace(folder / RECORD)
    for run in (run for each in record.runs.values() if each.withheld for run in each.heads):
        if (stage / "runs" / folder_name(run)).exists():  # its pages are about to be replaced
            for name in FOLDERS:
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder / "runs" / folder_name(run) / name)
    # Then the deepest files, so that the index never leads to a page that is not there yet.
    for file in sorted(stage.rglob("*.*"), key=lambda each: -len(each.parts)):
        target = folder / file.relative_to(stage)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)


def _read(folder: Path) -> Record:
    if (folder / RECORD).exists():
        try:
            return Record.model_validate_json((folder / RECORD).read_bytes())
        except ValueError:
            raise InvalidValue(
                f"{folder / RECORD} is damaged, or from a newer Plait. Restore it, or upgrade."
            ) from None
    if any(each.name not in (_STAGE, ".git") for each in folder.iterdir()):
        raise InvalidValue(
            f"{folder} is not empty, and is not a site that Plait published. "
            "Give -o a new or empty folder."
        )
    return Record()


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    """One publisher at a time. A folder that was made for nothing is taken away again."""
    new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise Conflict(f"Another process is publishing to {folder}. Try again after it.") from None
    try:
        yield
    finally:
        if new:
            with suppress(OSError):
                folder.rmdir()
        os.close(descriptor)


def _base(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        plain = not (parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme in ("http", "https") and parts.hostname and plain:
            return quote(url.rstrip("/"), safe=":/%[]~") + "/"
    raise InvalidValue(
        "--base-url must be the site's address, such as https://example.org/record/, "
        "with no password, query or fragment."
    )
