"""`Admin`: the procedures of the command line that a program may need too."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plait.admin import deploys, importing, retention
from plait.admin.status import Status, read_status
from plait.audit.records.files import replacing
from plait.client import Client, erasing
from plait.client.session import attributed, session_of
from plait.graph.graph import Graph, programs_of
from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import InvalidValue
from plait.protocol.names import check_labels, check_name
from plait.protocol.values import brief
from plait.store import transfer

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Erased:
    """What `admin.erase` did."""

    erased: list[str]  # with their children and forks
    live: list[str]  # these have not ended, so they keep their data


class Admin:
    """An operator's tasks, on the log of an open client or runtime. None asks for confirmation."""

    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise InvalidValue(f"Admin takes a Client or a Runtime; got a {type(client).__name__}.")
        self._session = session_of(client)

    async def status(self) -> Status:
        """What the workers, queues and versions are doing."""
        return await read_status(self._session.connection)

    async def check(
        self, *graphs: Graph[Any], keep: Collection[str] = (), deps: Any = None
    ) -> deploys.DeployCheck:
        """Before a deploy, find the unfinished runs that could not go on with these graphs.

        Versions in `keep` are skipped, since their workers stay. Flows are replayed against their
        logs, with `deps` as `ctx.deps`, and none of their calls is made.
        """
        if not graphs:
            raise InvalidValue("Give check() the graphs that you are about to deploy.")
        versions = [keep] if isinstance(keep, str) or not isinstance(keep, Iterable) else keep
        kept = [check_name(each, "A version in keep") for each in versions]
        return await deploys.check(self._session, programs_of(graphs), kept, deps)

    async def erase(
        self,
        *runs: str,
        labels: Mapping[str, str] | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> Erased:
        """Permanently remove the values in these runs' logs, or in those with all these labels."""
        roots = await erasing.select(self._session, runs, check_labels(labels))
        return Erased(*await erasing.erase(self._session, roots, by, reason, partly=True))

    async def prune(self, older_than: Duration, *, archive: File | None = None) -> int:
        """Delete the runs that ended more than `older_than` ago, and return their number.

        If `archive` names a folder, each run is exported there first.
        """
        before = await self._session.store.read_time() - seconds(older_than, "older_than")
        folder = None if archive is None else _path(archive, "archive")
        return await retention.prune(
            self._session.store, self._session.connection.files, before, folder
        )

    async def hand_over(
        self,
        run: str,
        *,
        to: str,
        file: File,
        namespace: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Freeze a run here, and export it to `file` for the log whose URL is `to`."""
        store, here, payload = self._session.store, self._session.settings, attributed(by, reason)
        if not to or not isinstance(to, str):
            raise InvalidValue(
                "to must be the URL of the other log, such as postgresql://db/plait."
            )
        namespace = here.namespace if namespace is None else check_name(namespace, "namespace")
        path, key = _path(file, "file"), here.encryption_key or ""
        await erasing.top(self._session, run)
        retention.check_replaceable(str(path), run)
        with replacing(path) as export:  # first, so that a bad path freezes nothing
            async with Client(log=to, broker="", namespace=namespace, encryption_key=key) as there:
                id = await transfer.log_id(session_of(there).store)
            await transfer.hand_over(store, run, id, payload)
            await retention.write_export(store, self._session.connection.files, run, export, path)

    async def take_back(
        self, run: str, *, by: str | None = None, reason: str | None = None
    ) -> None:
        """Undo a handover. Do so only if its file has not been imported, and never will be."""
        root = await erasing.top(self._session, run)
        await transfer.take_back(self._session.store, root, attributed(by, reason))

    async def import_run(
        self, file: File, *, force: bool = False, by: str | None = None, reason: str | None = None
    ) -> importing.Imported:
        """Add an exported run to this log, either whole or not at all.

        `force` accepts an unfinished run that was not handed over, for when its log is lost.
        """
        if not isinstance(force, bool):  # "false" would make a run live in two logs
            raise InvalidValue(f"force must be True or False; got {brief(force)}.")
        export = await importing.read_export(_path(file, "file"))
        return await importing.take_in(self._session, export, attributed(by, reason), force=force)


def _path(given: File, what: str) -> Path:
    if not given or not isinstance(given, str | os.PathLike):
        raise InvalidValue(f"{what} must be a path; got {brief(given)}.")
    return Path(given)
