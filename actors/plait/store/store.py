"""The log: one way to commit, and the reading of events, rows and shapes."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import aclosing
from itertools import count
from typing import Any, Final, NamedTuple

from plait.diagnostics import logger
from plait.hooks import Hooks
from plait.machine.batch import Receipt
from plait.machine.rows import Rows, RunRow, StepRow, read_row
from plait.protocol.errors import UnreadableLog
from plait.protocol.events import Event, pack_payload, read_event
from plait.protocol.names import root_of, split_ref
from plait.protocol.requests import Entry, LogRequest
from plait.store.commit import Commit, commit
from plait.store.database import Database, Each, Query, Records, ToolTransaction, Transaction
from plait.store.encryption.cipher import Cipher, MissingKey
from plait.store.keyring import admit
from plait.store.shapes import Shapes
from plait.store.writer import Proposal, Writer

PAGE: Final = 1000
PAGE_BYTES: Final = 16 << 20  # shared by the runs of one read; each may go over by one event


class Pages(NamedTuple):
    records: Records  # undecoded: (run, seq, envelope, payload)
    full: set[str]  # the runs that may have more


class Checkpoint(NamedTuple):
    run: str
    nonce: str
    seq: int
    data: bytes


class Store:
    def __init__(
        self,
        database: Database,
        actor: str,
        random: Callable[[int], bytes] = os.urandom,
        hooks: Hooks | None = None,
    ) -> None:
        self.database, self.actor, self.random = database, actor, random
        self.shapes = Shapes(database)
        self.cipher = Cipher()
        self.writer = Writer(database, self.cipher, self.now, self.committed)
        self.hooks = hooks.copy() if hooks else Hooks()
        self._offset = 0.0
        self._tokens = count(int.from_bytes(random(7)))

    def now(self) -> float:
        """The log's time, reckoned from its last reading. It errs on the early side."""
        return asyncio.get_running_loop().time() + self._offset

    def note_time(self, time: float) -> None:
        self._offset = time - asyncio.get_running_loop().time()

    async def read_time(self) -> float:
        [[time]] = await self.database.fetch("read_time")
        self.note_time(time)
        return float(time)

    def propose(
        self, *requests: LogRequest, chained_at: int | None = None, basis: Rows | None = None
    ) -> Proposal:
        """With `chained_at`, these are a chain, in which each was made from the ones before it.

        That is the number which the first is expected to get. A later one is refused unless the one
        before it has just been logged, with the number expected.
        """
        entries: list[Entry] = []
        for request in requests:
            follows = None
            if entries and chained_at is not None:
                follows = (entries[-1].token, chained_at + len(entries) - 1)
            payload = pack_payload(request.payload, self.random(16)) if request.payload else b""
            entries.append(Entry(request, self.actor, next(self._tokens), payload, follows))
        for hook in self.hooks.before_commit:
            hook(requests)
        return Proposal(entries, basis)

    def commit(
        self, proposal: Proposal, *, repeated: bool = False
    ) -> asyncio.Future[list[Receipt]]:
        """The answer is definite, however long the log is away. Cancelling may withdraw it.

        `repeated` says that it was committed before, with an error, and may have landed then.
        """
        return self.writer.submit(proposal, repeated)

    async def append(self, request: LogRequest) -> Receipt:
        """Commit one request by itself."""
        return (await self.commit(self.propose(request)))[0]

    async def append_in(
        self,
        session: ToolTransaction,
        request: LogRequest,
        otherwise: Callable[[Exception], LogRequest],
    ) -> bool:
        """Commit a session with this request or not at all, close it, and say which.

        The session's SQL cannot be sent again, so an error is settled by appending `otherwise`,
        whose guard must refuse it if `request` has landed. It waits for the run's lock, which the
        session holds until it has landed or never can.
        """
        [entry], done = self.propose(request).entries, None
        try:
            async with aclosing(session):
                done = await session.join(commit([entry], False, self.cipher, self.writer.room))
                if done.receipts[0].event is None:
                    return False
                await session.commit()
        except Exception as error:
            if (await self.append(otherwise(error))).event or done is None:
                return False
            if not await self.database.fetch("find_landed", [request.run], [entry.token]):
                return False
        self.committed(done)
        return True

    def committed(self, commit: Commit) -> None:
        self.note_time(commit.time)
        for hook in self.hooks.after_commit:
            try:
                hook(commit.changes)
            except Exception:  # the commit stands, and what was not heard of it is in the log
                logger().exception("a listener failed")

    async def tails(self, after: Mapping[str, int], limit: int | None = None) -> Records:
        return (await self.pages(after, limit or PAGE)).records

    async def pages(self, after: Mapping[str, int], limit: int = PAGE) -> Pages:
        """Up to `limit` of each run's next events, or fewer if they are large."""
        share = PAGE_BYTES // (len(after) or 1) + 1
        found = await self.database.fetch("read_tails", [*after], [*after.values()], limit, share)
        sizes, full = Counter[str](), set()
        for run, seq, envelope, payload in found:
            sizes[run] += len(envelope) + len(payload)
            if sizes[run] >= share or seq == after[run] + limit:
                full.add(run)
        return Pages(await self.decrypted(found), full)

    async def events(self, run: str, after: int = 0) -> AsyncIterator[Event]:
        while True:
            records, full = await self.pages({run: after})
            for record in records:
                yield read_event(*record)
            if not full:
                return
            after = records[-1][1]

    async def event(self, run: str, seq: int) -> Event:
        [record] = await self.tails({run: seq - 1}, 1)
        return read_event(*record)

    async def runs(self, ids: Collection[str]) -> dict[str, RunRow]:
        records = await self.database.fetch("read_runs", list(ids))
        return {run.id: run for run in _run_rows(records)}

    async def descendants(self, run: str) -> list[RunRow]:
        return _run_rows(await self.database.fetch("read_descendants", run))

    async def open_steps(self, run: str) -> list[tuple[str, StepRow]]:
        """Those of the run and of its descendants, each with its run's id."""
        return step_rows(await self.database.fetch("read_step_ranges", [run]))

    async def find_runs(self, limit: int, **wanted: Any) -> list[RunRow]:
        """Newest first. `wanted` is as for `_matching`."""
        where = _matching(args := [limit], **wanted)
        return _run_rows(await self.database.fetch("list_runs", *args, where=where))

    async def find_ids(self, **wanted: Any) -> list[str]:
        """Of all the runs that match at one moment, oldest first."""
        where = _matching(args := list[Any](), **wanted)
        return [id for (id,) in await self.database.fetch("list_run_ids", *args, where=where)]

    async def checkpoints(self, runs: Collection[str]) -> dict[str, bytes]:
        found = await self.database.fetch("read_checkpoints", [*runs])
        return {row[0]: row[1] for row in await self.decrypted(found)}

    async def save_checkpoint(self, run: str, seq: int, data: bytes) -> None:
        await self.write_encrypted("save_checkpoint", [(run, seq, data)])

    async def save_checkpoints(self, checkpoints: Collection[Checkpoint]) -> None:
        """But for runs that have been erased or pruned meanwhile, whose data must not come back."""

        def write() -> Transaction[None]:
            yield Query("lock_runs", [sorted({root_of(each.run) for each in checkpoints})])
            runs = _run_rows((yield Query("read_runs", [[each.run for each in checkpoints]])))
            yield from admit(self.cipher)
            nonces = {run.id: run.nonce for run in runs if not run.erased}
            rows = [
                (run, seq, self.cipher.encrypt(data))
                for run, nonce, seq, data in checkpoints
                if nonces.get(run) == nonce
            ]
            yield Each("save_checkpoint", rows)

        await self.database.transact(write)

    async def check_keys(self) -> None:
        """Raise `MissingKey` unless this process can read all that the log holds."""
        for needed, retired in await self.database.fetch("read_keyring"):
            self.cipher.follow(needed.split(), retired.split())

    async def write_encrypted(self, query: str, rows: Records) -> None:
        """Write these rows, with the last column encrypted."""

        def write() -> Transaction[None]:
            yield from admit(self.cipher)
            yield Each(query, [(*row[:-1], self.cipher.encrypt(row[-1])) for row in rows])

        await self.database.transact(write)

    async def decrypted(self, records: Records) -> Records:
        """The last column. A damaged value stays as it is, so it spoils only its own run."""
        plain = []
        for record in records:
            try:
                value = self.cipher.decrypt(record[-1])
            except MissingKey:
                await self.check_keys()  # if that passes, the damage is in the key's id
                value = record[-1]
            except UnreadableLog:
                value = record[-1]
            plain.append(record if value is record[-1] else (*record[:-1], value))
        return plain


def _matching(
    args: list[Any],
    *,
    status: str | None = None,
    graph: str | None = None,
    version: str | None = None,
    tenant: str | None = None,
    labels: Mapping[str, str] | None = None,
    before: tuple[float, str] | None = None,
    since: float | None = None,
    text: str | None = None,
    children: bool = True,
    marked: bool = False,
) -> str:
    """A condition, whose values are added to `args`.

    `before` is a run's time and id, and `text` a part of its id or of a label's value.
    """

    def bind(value: Any) -> str:
        args.append(value)
        return f"${len(args)}"

    equal = {"status": status, "graph": graph, "version": version, "tenant": tenant}
    where = [f"{name} = {bind(value)}" for name, value in equal.items() if value is not None]
    for name, value in (labels or {}).items():
        labelled = f"name = {bind(name)} AND value = {bind(value)}"
        where.append(f"id IN (SELECT run FROM plait.labels WHERE {labelled})")
    if text:
        pattern = bind("%" + re.sub(r"[%_!]", r"!\g<0>", text) + "%")
        like = f"""LIKE lower({pattern} COLLATE "C") ESCAPE '!'"""
        labelled = f'SELECT run FROM plait.labels WHERE lower(value COLLATE "C") {like}'
        where.append(f"(lower(id) {like} OR id IN ({labelled}))")
    if not children:
        where.append("id NOT LIKE '%::%'")
    if marked:
        where.append("id IN (SELECT run FROM plait.restored)")
    if since is not None:
        where.append(f"created >= {bind(since)}")
    if before:
        where.append(f"(created, id) < ({bind(before[0])}, {bind(before[1])})")
    return " AND ".join(where) or "true"


def _run_rows(records: Records) -> list[RunRow]:
    return [read_row(RunRow, data) for (data,) in records]


def step_rows(records: Records) -> list[tuple[str, StepRow]]:
    return [(split_ref(ref)[0], read_row(StepRow, data)) for ref, data in records]
