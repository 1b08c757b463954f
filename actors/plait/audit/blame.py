"""Who set a field. Each write is followed as `fold` follows it: to a strand, a join, the state."""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from plait.audit.records.source import Source
from plait.audit.replay import Replay, reading
from plait.machine.fold import Fold
from plait.protocol import records
from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.events import Data, Event
from plait.protocol.moves import JoinMove
from plait.protocol.names import ROOT, outer_id
from plait.protocol.patches import Patch

Fate = Literal["stands", "replaced", "unjoined", "unread", "local", "lost_race", "not_applied"]


@dataclass(slots=True)
class Write:
    seq: int
    time: float
    how: str  # the type of its event, or "input" or "default"
    node: str | None
    step: str | None
    actor: str
    by: str | None
    authenticated: bool
    roles: list[str]
    reason: str | None
    op: str
    value: Any
    fate: Fate = "replaced"
    inherited_from: str | None = None  # the run in which it was made, if this one is a fork


@dataclass(frozen=True, slots=True)
class Blame:
    run: str
    field: str
    present: bool  # in the state now
    value: Any
    writes: list[Write]


async def blame(source: Source, field: str, at: int | None = None) -> Blame:
    replay = Replay(source, at=at)
    tracker = _Tracker(replay.fold, field)
    async for event in replay.events():
        if event.erased:
            raise Conflict(
                f"The payloads of run {source.run!r} were erased or left out, so nothing says who "
                f"set {field!r}. `plait replay` still shows its path."
            )
        with reading(event):
            tracker.see(event)
    state = (await replay.snapshot()).state
    if not tracker.writes:
        raise InvalidValue(
            f"Run {source.run!r} has no field {field!r:.60}. It has: {', '.join(state) or 'none'}."
        )
    return Blame(source.run, field, field in state, state.get(field), tracker.judged())


class _Tracker:
    def __init__(self, fold: Fold, field: str) -> None:
        self._fold, self._field = fold, field
        self.writes: list[Write] = []
        self._strands: dict[str, list[Write]] = {}  # each in the order in which they apply
        self._mail: dict[str, deque[list[Write]]] = {}
        self._offers: dict[str | None, list[Write]] = {}  # that have yet to be checked, by step
        self._deferred: dict[str, list[Write]] = {}  # until the end of their round, by step

    def see(self, event: Event) -> None:
        """Before the fold does."""
        record, payload = event.record, event.payload
        patch = payload.get("patch", [])
        match record:
            case records.Outcome(ignored=True):
                self._mark(self._made(event, patch), "not_applied")
            case records.Start():
                for how, key in ("input", "input"), ("default", "defaults"):
                    given = [["replace", *each] for each in payload[key].items()]
                    self._add(ROOT, self._made(event, given, how))
            case records.Decision():
                if "defaults" in payload and self._field not in self._fold.state:
                    self._add(ROOT, self._made(event, payload["defaults"], "default"))
                for move in record.moves:
                    if isinstance(move, JoinMove):
                        self._join(move)
            case records.Signal(keyed=False):
                self._mail.setdefault(event.node or "", deque()).append(self._made(event, patch))
            case records.Take(mailbox, count):
                signals = [self._mail[mailbox].popleft() for _ in range(count)]
                self._offer(event, record, [write for signal in signals for write in signal])
            case records.Answer() if patch:
                self._offer(event, record, self._made(event, patch))
            case records.Question(again=True):
                self._mark(self._offers.pop(event.step, []), "not_applied")
            case records.Outcome(result="success") if event.step in self._offers:
                self._accept(event, self._offers.pop(event.step), patch)
            case records.Outcome(result="success") | records.Resolution(happened=True) if patch:
                self._finish(event, self._made(event, patch))
            case records.Outcome() | records.Resolution():
                self._mark(self._made(event, patch), "not_applied")
            case records.Calls(round=round) if round:
                self._begin_round(event, record)
            case records.Conversion():
                self._convert(event)
            case records.Migration():
                self._migrate(event, record, payload)
            case records.RunFork():
                for write in self.writes:
                    write.inherited_from = write.inherited_from or record.run
        if event.type in ("edit", "migration", "fork"):
            self._add(ROOT, self._made(event, patch))

    def judged(self) -> list[Write]:
        for strand, writes in self._strands.items():
            self._mark(_standing(writes), "unjoined" if strand else "stands")
        for unread in self._mail.values():
            for writes in unread:
                self._mark(writes, "unread")
        return self.writes

    def _offer(
        self, event: Event, given: records.Answer | records.Take, writes: list[Write]
    ) -> None:
        if given.unchecked:
            self._mark(writes, "unread")
            self._offers[event.step] = writes
        else:
            self._finish(event, writes)

    def _accept(self, event: Event, offered: list[Write], patch: Patch) -> None:
        """The writes stay their senders', unless a migration has converted them."""
        self._mark(offered, "not_applied")
        for change in (each for each in patch if each[1] == self._field):
            same = (w for w in offered if [w.op, self._field, w.value] == change)
            write = next((w for w in same if w.fate == "not_applied"), None)
            self._mark(writes := [write] if write else self._made(event, [change]), "replaced")
            self._finish(event, writes)

    def _finish(self, event: Event, writes: list[Write]) -> None:
        step = self._fold.steps[event.step or ""]
        if (logged := self._fold.flows.call(step.id)) and logged.call.deferred:
            self._mark(writes, "unjoined")
            self._deferred[step.id] = writes
        elif step.duty == "hook":
            self._mark(writes, "not_applied")
        elif step.duty == "undo":
            self._add(ROOT, writes)
        elif outer_id(step.id) in self._fold.strands:
            self._add(outer_id(step.id), writes)
        else:
            self._mark(writes, "lost_race")

    def _begin_round(self, event: Event, calls: records.Calls) -> None:
        mailbox, signals = calls.mailbox or "", dict[int, list[Write]]()
        for seq, _ in islice(self._fold.mail.get(mailbox, ()), calls.taken):
            self._mark(signals.setdefault(seq, self._mail[mailbox].popleft()), "not_applied")
        for change in event.payload.get("changes", ()):
            if isinstance(change, list):
                writes = self._made(event, change)
            else:
                writes = signals[change] if isinstance(change, int) else self._deferred.pop(change)
            self._mark(writes, "replaced")
            self._add(ROOT, writes)

    def _convert(self, event: Event) -> None:
        """What the strands had written is written again, by the conversion or its round."""
        self._strands = {ROOT: self._strands.get(ROOT, [])}
        self._add(ROOT, self._made(event, event.payload["patch"]))

    def _join(self, move: JoinMove) -> None:
        strand = self._fold.strands[move.strand]
        assert strand.fork
        for each in self._fold.contributors(strand.fork):
            writes = self._strands.pop(each.id, [])
            if self._field in move.local:
                self._mark(writes, "local")
            else:
                self._add(strand.id, writes)
        for loser in self._fold.inner_strands(strand):
            self._mark(self._strands.pop(loser.id, []), "lost_race")

    def _migrate(self, event: Event, migration: records.Migration, payload: Data) -> None:
        """What a migration carries over unchanged keeps its author."""

        def converted(writes: list[Write], patch: Patch | None) -> list[Write]:
            old = [[write.op, self._field, write.value] for write in writes]
            if patch is None or old == [each for each in patch if each[1] == self._field]:
                return writes
            return self._made(event, patch)

        for strand, patch in payload.get("strands", {}).items():
            self._strands[strand] = converted(self._strands.get(strand, []), patch)
        signals = payload.get("mail", {})
        self._mail = {
            migration.renamed(name): deque(
                converted(writes, signals.get(str(seq)))
                for writes, (seq, _) in zip(unread, self._fold.mail[name], strict=True)
            )
            for name, unread in self._mail.items()
        }

    def _made(self, event: Event, patch: Patch, how: str | None = None) -> list[Write]:
        changes = [(op, value) for op, field, value in patch if field == self._field]
        said = event.payload if changes and how != "default" else {}
        where = (event.seq, event.time, how or event.type, event.node, event.step, event.actor)
        who = (said.get("by"), said.get("authenticated") is True, said.get("roles", []))
        made = [Write(*where, *who, said.get("reason"), op, value) for op, value in changes]
        self.writes += made
        return made

    def _add(self, strand: str, writes: list[Write]) -> None:
        if writes:
            self._strands.setdefault(strand, []).extend(writes)

    @staticmethod
    def _mark(writes: list[Write], fate: Fate) -> None:
        for write in writes:
            write.fate = fate


def _standing(writes: list[Write]) -> list[Write]:
    """The last replacement and what was added since, less merges whose keys were all set again."""
    standing: list[Write] = []
    covered: set[str] = set()
    for write in reversed(writes):
        keys = write.value.keys() if isinstance(write.value, dict) else None
        if not keys or not keys <= covered:
            standing.append(write)
        if write.op in ("replace", "remove"):
            break
        covered.update(keys or ())
    return standing
