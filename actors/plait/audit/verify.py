"""Checking a run and its children in one pass: chains, seals, shapes, and what binds them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from plait.audit.receipts import SealReceipt
from plait.audit.records.file_source import FileSource
from plait.audit.records.source import Source
from plait.machine import transitions
from plait.machine.rows import ENDS, Rows, RunRow
from plait.protocol.errors import InvalidValue, UnreadableLog
from plait.protocol.events import MISSHAPEN, Event
from plait.protocol.names import split_ref
from plait.protocol.records import Child, RunFork
from plait.protocol.seals import is_seal, key_id, sealed_by
from plait.protocol.shape import fingerprint

_TELL_EVERY: Final = 500  # events


@dataclass(slots=True)
class RunReport:
    run: str
    events: int = 0
    status: str = "running"
    ended: bool = False
    sealed: int = 0  # the last event under a trusted seal, its own or an ancestor's
    sealed_status: str | None = None  # what it was then
    keys: dict[str, int] = field(default_factory=dict)  # each key's id, and its last seal
    erasure: int | None = None  # the event that logs one
    erased: list[list[int]] = field(default_factory=list)  # first and last of each stretch
    missing: list[list[int]] = field(default_factory=list)  # gone, with no erasure logged
    forked_from: str | None = None


@dataclass(slots=True)
class Verification:
    run: str
    keys: list[str]  # the ids of those given. With none, any seal counts, and proves nothing.
    payloads: bool = True  # False if the file says that it has none
    runs: list[RunReport] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    receipt: SealReceipt | None = None  # of the last trusted seal, or else of the last event

    @property
    def ok(self) -> bool:
        return not self.problems


async def verify(
    source: Source,
    keys: Collection[bytes] = (),
    *,
    strict: bool = False,
    receipts: Collection[SealReceipt] = (),
    progress: Callable[[int], None] = lambda done: None,
) -> Verification:
    """`keys` are the public keys to trust. It stops at the first bad event."""
    for receipt in receipts:
        if receipt.run != source.run:
            raise InvalidValue(
                f"That receipt is for run {receipt.run!r}, not {source.run!r}. Give this run's own."
            )
    payloads = not isinstance(source, FileSource) or source.payloads
    report = Verification(source.run, sorted(map(key_id, keys)), payloads)
    try:
        await _Check(source, keys, receipts, report, progress).family()
    except UnreadableLog as error:
        report.problems.append(str(error))
        return report
    if keys and not report.runs[0].sealed:
        report.problems.append(
            f"Run {source.run!r} has no seal, so the keys given vouch for none of it."
        )
    elif strict:
        for each in report.runs:
            if each.sealed < each.events:
                report.problems.append(
                    f"Run {each.run!r} is unsealed from event {each.sealed + 1}."
                )
            if each.missing and payloads:
                report.problems.append(f"Run {each.run!r} lacks payloads, and logs no erasure.")
    return report


class _Binding(NamedTuple):
    """A parent's `child` event, which holds the hash of one of the child's."""

    seq: int
    head: str


@dataclass
class _Check:
    source: Source
    keys: Collection[bytes]
    receipts: Collection[SealReceipt]
    report: Verification
    progress: Callable[[int], None]
    done: int = 0
    shapes: set[str] = field(default_factory=set)
    bindings: dict[str, list[_Binding]] = field(default_factory=dict)  # of children yet to read
    sealed: dict[str, int] = field(default_factory=dict)

    async def family(self) -> None:
        for run in await self.source.runs():
            if run != self.source.run and run not in self.bindings:
                raise self._bad(run, 1, "no event of a parent started this run")
            self.report.runs.append(each := await self._run(run))
            self.sealed[run] = each.sealed
        for child, (first, *_) in self.bindings.items():
            raise self._bad(split_ref(child)[0], first.seq, f"its child {child!r} is missing")

    async def _run(self, run: str) -> RunReport:
        report, rows, parent = RunReport(run), Rows(RunRow(run)), split_ref(run)[0]
        bound = self.bindings.pop(run, [])[::-1]  # the next is last
        children: dict[str, list[_Binding]] = {}
        stranger, mark, gap = None, None, False
        async for event in self.source.events(run):
            await self._follow(rows, event)
            vouched = False
            if is_seal(event):
                if (key := sealed_by(event)) is None:
                    raise self._bad(run, event.seq, "its signature does not hold")
                report.keys[key_id(key)] = event.seq
                vouched = key in self.keys or not self.keys
                stranger = stranger or (event.seq, key_id(key))
            while bound and bound[-1].head == rows.run.head.hex():
                vouched |= bound.pop().seq <= self.sealed[parent]
            if vouched:
                report.sealed, report.sealed_status, stranger = event.seq, rows.run.status, None
                mark = SealReceipt(run, event.seq, event.hash.hex())
            if isinstance(record := event.record, Child):
                children.setdefault(record.run, []).append(_Binding(event.seq, record.head))
            elif isinstance(record, RunFork):  # the children so far are the other run's
                report.forked_from, children = record.run, {}
            gap = _note_payload(report, event, gap)
        if bound:
            raise self._bad(parent, bound[-1].seq, f"the log of {run!r} is not the one it binds")
        if stranger:
            raise self._bad(
                run, stranger[0], f"its seal is by key {stranger[1]}, which was not given"
            )
        for child, (first, *_) in children.items():
            if split_ref(child)[0] != run:
                raise self._bad(run, first.seq, f"{child!r} is no child of this run")
        self.bindings.update(children)
        report.events, report.status = rows.run.seq, rows.run.status
        report.ended = report.status in ENDS
        if run == self.source.run:
            self._check_length(report)
            self.report.receipt = mark or SealReceipt(run, rows.run.seq, rows.run.head.hex())
        return report

    async def _follow(self, rows: Rows, event: Event) -> None:
        run, seq = event.run, event.seq
        if seq != rows.run.seq + 1:
            raise self._bad(run, rows.run.seq + 1, "it is missing")
        if event.previous != rows.run.head:
            raise self._bad(run, seq, "it, or the event before it, has been changed")
        if (event.type == "start") != (seq == 1):
            raise self._bad(run, seq, "a run has one start, which comes first")
        try:
            transitions.apply(rows, event)
        except (*MISSHAPEN, UnreadableLog):
            raise self._bad(run, seq, "it cannot follow from the events before it") from None
        if (key := event.shape) and key not in self.shapes:
            if fingerprint(await self.source.shape(key)) != key:
                raise self._bad(run, seq, "the graph's shape is not the one that it names")
            self.shapes.add(key)
        for receipt in self.receipts:
            if (receipt.run, receipt.seq) == (run, seq) and receipt.hash != event.hash.hex():
                raise self._bad(run, seq, "it is not the event of the receipt")
        self.done += 1
        if self.done % _TELL_EVERY == 0:
            self.progress(self.done)

    def _check_length(self, report: RunReport) -> None:
        for receipt in self.receipts:
            if receipt.seq > report.events:
                raise UnreadableLog(
                    f"Run {report.run!r} has been cut back: it stops at event {report.events}, "
                    f"and the receipt is for event {receipt.seq}."
                )

    def _bad(self, run: str, seq: int, why: str) -> UnreadableLog:
        source, place = self.source, ""
        if isinstance(source, FileSource) and (line := source.line_of(run, seq)):
            place = f"{source.path}, line {line}: "
        return UnreadableLog(f"{place}Event {seq} of run {run!r}: {why}.")


def _note_payload(report: RunReport, event: Event, gap: bool) -> bool:
    """`gap` says that the last payload was gone too. Returns the same for the next event."""
    if event.type == "erasure":  # it accounts for what came before it
        report.erased += report.missing
        report.erasure, report.missing, gap = event.seq, [], False
    if event.erased and gap:
        report.missing[-1][1] = event.seq
    elif event.erased:
        report.missing.append([event.seq, event.seq])
    return event.erased or (gap and not event.digest)
