"""A run and its descendants at one moment: read once to be checked, before anything is written."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace

from plait.audit.diagrams.svg import Taken
from plait.audit.records.source import Source
from plait.audit.site.record import Head, SiteEntry, Withheld
from plait.machine import transitions
from plait.machine.rows import Rows, RunRow
from plait.protocol.errors import Conflict, InvalidValue, UnknownRun
from plait.protocol.events import MISSHAPEN, Data, Event, check_link, misshapen
from plait.protocol.names import root_of, split_ref
from plait.protocol.seals import is_seal
from plait.protocol.shape import Shape, has_sensitive
from plait.protocol.usage import Counts, counted, counts


@dataclass(slots=True)
class Thread:
    row: RunRow
    taken: Taken = field(default_factory=Taken)
    usage: Counts = field(default_factory=dict)
    children: list[str] = field(default_factory=list)
    sealed: int = 0


class Family:
    """A `Source` that ends where the survey did, and has no payloads if they are withheld."""

    def __init__(self, source: Source, withheld: Withheld | None) -> None:
        self._source, self.run, self.withheld = source, source.run, withheld
        self.threads: dict[str, Thread] = {}

    async def survey(self, published: Mapping[str, Head]) -> None:
        if (top := root_of(self.run)) != self.run:
            raise InvalidValue(
                f"Run {self.run!r} is a child, and may hold its parent's sensitive values. "
                f"Publish {top!r}, which includes it."
            )
        # A live run may start a child while it is being read.
        while new := [run for run in await self._source.runs() if run not in self.threads]:
            for run in new:
                self.threads[run] = await self._read(run, published.get(run))
                if parent := self.threads.get(split_ref(run)[0]):
                    parent.children.append(run)
        for run, head in published.items():
            if run not in self.threads or self.threads[run].row.seq < head.seq:
                raise _contradiction(run, f"it ends before event {head.seq}")
        if self.withheld:
            for thread in self.threads.values():
                thread.usage.clear()

    async def _read(self, run: str, published: Head | None) -> Thread:
        rows = Rows(RunRow(run))
        thread, provisional = Thread(rows.run), dict[str, Counts]()
        async for event in self._source.events(run):
            check_link(event, rows.run.seq, rows.run.head)
            if published and event.seq == published.seq and event.hash.hex() != published.hash:
                raise _contradiction(run, f"its events up to {event.seq} differ")
            try:
                transitions.apply(rows, event)
                thread.taken.note(event)
                thread.usage = counted(thread.usage, provisional, event, usage_of(event.payload))
            except MISSHAPEN:
                raise misshapen(event) from None
            if is_seal(event):
                thread.sealed = event.seq
            if event.type == "erasure":
                self.withheld = "erased"
            elif (key := event.shape) and has_sensitive(await self.shape(key)):
                self.withheld = "erased" if self.withheld == "erased" else "sensitive"
            elif event.erased:
                self.withheld = self.withheld or "asked"
        if not rows.run.seq:
            raise UnknownRun(f"Run {run!r} has no events. `plait ls` lists the runs.")
        return thread

    def entry(self) -> SiteEntry:
        top, threads = self.threads[self.run].row, self.threads.values()
        return SiteEntry(
            graph=top.graph,
            status=top.status,
            created=top.created,
            updated=max(thread.row.updated for thread in threads),
            usage=dict(sum((Counter(thread.usage) for thread in threads), Counter[str]())),
            withheld=self.withheld,
            heads={t.row.id: Head(seq=t.row.seq, hash=t.row.head.hex()) for t in threads},
        )

    async def count(self) -> int:
        return sum(thread.row.seq for thread in self.threads.values())

    async def runs(self) -> list[str]:
        return list(self.threads)

    async def events(self, run: str) -> AsyncIterator[Event]:
        async for event in self._source.events(run):
            if event.seq <= self.threads[run].row.seq:
                yield replace(event, payload_bytes=b"") if self.withheld else event

    async def shape(self, fingerprint: str) -> Shape:
        return await self._source.shape(fingerprint)


def usage_of(payload: Data) -> dict[str, float]:
    return counts(payload.get("facts", {}).get("usage"))


def _contradiction(run: str, how: str) -> Conflict:
    return Conflict(
        f"This log of run {run!r} contradicts what was published: {how}. Nothing was changed. "
        "Publish from the log that the site was made from, or into another folder."
    )
