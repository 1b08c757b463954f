"""`fold`: a run as its events leave it. It needs the log alone, and none of the graph's code."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Final, assert_never

from plait.machine import transitions
from plait.machine.journal import Journal
from plait.machine.journals import Journals
from plait.machine.restores import restore_cause
from plait.machine.rows import Rows, RunRow, StepRow
from plait.machine.strands import OpenFork, State, Strand, joined_patch
from plait.protocol import moves, records
from plait.protocol.events import Data, Event, check_link
from plait.protocol.messages import View
from plait.protocol.names import NOTICE, ROOT, UNDO, flow_of, nested_id, outer_id
from plait.protocol.patches import Patch
from plait.protocol.usage import added, counted, counts

LOST: Final = "its worker was lost"
_THEN: Final = "; then reconcile: "
_THEN_RAISED: Final = "\nThen reconcile raised:\n\n"
ERASED: Final = "(erased)"
_BLANK: Final[Data] = {"input": {}, "defaults": {}, "patch": [], "reason": ERASED}


class Fold:
    def __init__(self, run: str | Rows) -> None:
        self.rows = Rows(RunRow(run)) if isinstance(run, str) else run
        self.run, self.steps = self.rows.run, self.rows.steps
        self.strands: dict[str, Strand] = {}
        # What the next decision has to look at, in log order, so that it visits nothing else.
        self.moving: dict[str, None] = {}
        self.ended: dict[str, None] = {}
        self.alarms: list[str] = []  # what the hook has yet to be told
        self.hooks = 0
        self.undoable: list[list[str]] = []  # [step, node], in the order they finished
        self.flows = Journals()
        self.uncollected: list[str] = []  # calls whose child was stopped; its usage is ours too
        self.path: list[str] = []
        self.mail: dict[str, deque[list[Any]]] = {}  # [seq, patch] of each unread signal
        self.early: dict[str, list[Any]] = {}  # [name, payload] of each kept signal, by its seq
        self.questions: dict[str, Any] = {}
        self.keys: dict[str, str] = {}  # of open questions
        self.notices: dict[str, Data] = {}  # what `on_wait` has yet to be told, by its step to be
        self.errors: dict[str, str] = {}  # the last one of each open step
        self.tracebacks: dict[str, str] = {}  # of those errors
        self.problems: dict[str, str] = {}  # why the last answer to an open question was sent back
        self.offers: dict[str, list[Patch]] = {}  # answers and signals that have yet to be checked
        self.usage: dict[str, float] = {}
        self.provisional: dict[str, dict[str, float]] = {}  # see `protocol/usage.py`
        self.labels: dict[str, str] = {}
        self.breakpoints: list[str] = []
        self.error: str | None = None
        self.traceback: str | None = None  # of `error`
        self.stalled: str | None = None
        self.stall_traceback: str | None = None
        self.incomplete = False  # a payload is missing, so its state is not the run's
        # Since when it has had input that no decision has read; 0 if routing it may have killed a
        # process at any time. A checkpoint leaves this out.
        self.unread_since = 0.0
        # What steps saw whose strands have moved on. A checkpoint leaves this out.
        self.kept: dict[str, tuple[State, Any, str | None]] = {}

    @property
    def state(self) -> dict[str, Any]:
        return self.strands[ROOT].state.value

    def current_id(self, step: str) -> str:
        """A conversion may have renamed a step since someone saw it."""
        renamed = (each.id for each in self.steps.values() if each.was == step)
        return step if step in self.steps else next(renamed, step)

    def view(self, step: StepRow) -> View | None:
        """What an open step sees. None means: fold from the first event, not a checkpoint."""
        view = self._view(step)
        return view._replace(labels=self.labels) if view and self.labels else view

    def _view(self, step: StepRow) -> View | None:
        seq = self.run.seq
        if step.duty == "hook":
            told = self.questions[step.id]
            if step.id.startswith(NOTICE):
                return View(seq, self.state, item=told)
            return View(seq, self.state, error=told)
        outlived = (flow := flow_of(step.id)) and flow not in self.steps
        if step.duty == "node" and not outlived and (strand := self.strands.get(outer_id(step.id))):
            view: View | None = strand.view(seq, self.usage)
        else:
            view = self.kept_view(step.id.removesuffix(UNDO))
        logged = self.flows.call(step.id) if step.declared else None
        return logged.seen_from(view) if logged and view else view

    @property
    def lacks_undo_view(self) -> bool:
        return self.run.undo and bool(self.undoable) and not self.kept_view(self.undoable[-1][0])

    def kept_view(self, step: str) -> View | None:
        """What a step left, whose strand has moved on."""
        if (journal := self.flows.get(flow_of(step))) and journal.last_view:
            return journal.last_view._replace(seq=self.run.seq, error=self.error)
        if kept := self.kept.get(step):
            return View(self.run.seq, kept[0].value, kept[1], kept[2], self.error)
        return None

    def apply(self, event: Event) -> None:
        check_link(event, self.run.seq, self.run.head)
        step = self.steps.get(event.step or "")
        if event.type in ("stall", "retry") or (step and step.deaths):
            self.unread_since = 0.0
        elif event.type == "decision" or not self.run.unrouted:
            self.unread_since = event.time
        transitions.apply(self.rows, event)
        self.incomplete |= event.erased
        payload = _BLANK if event.erased else event.payload
        if "facts" in payload:
            # Every attempt's, since one that failed or came late was paid for all the same.
            self.usage = counted(self.usage, self.provisional, event, payload["facts"].get("usage"))
        if "child_usage" in payload:
            self.usage = added(self.usage, counts(payload["child_usage"]))
        if self.flows:
            if isinstance(calls := event.record, records.Calls) and calls.round:
                self._begin_round(event.step or "", calls, payload)
            self.flows.keep_views(self.rows, self.view)
            self.flows.note(self.rows, step, event, payload)
        if step is not None and step.id not in self.steps:
            self._succeeded(step, event, payload)
        elif event.type != "claim":
            self._note(event, payload)
        for touched in self.rows.touched.values():
            if touched.phase == "ended" and touched.id in self.steps:
                self.ended[touched.id] = None
                continue
            self.ended.pop(touched.id, None)
            if touched.id not in self.steps:
                for notes in (self.questions, self.errors, self.tracebacks, self.problems):
                    notes.pop(touched.id, None)
                self.offers.pop(touched.id, None)
                self.keys.pop(touched.id, None)
        if self.flows:
            self.flows.tidy(self.rows, self.undoable[-1][0] if self.undoable else None)
        if self.run.stall is None:
            self.stalled = self.stall_traceback = None

    def _begin_round(self, flow: str, calls: records.Calls, payload: Data) -> None:
        mailbox = self.mail.get(calls.mailbox or "", deque())
        signals = dict(mailbox.popleft() for _ in range(calls.taken))
        patch = self.flows[flow].patch_of(payload.get("changes", []), signals)
        self.strands[outer_id(flow)].change(patch, checked=True)

    def _note(self, event: Event, payload: Data) -> None:
        """What an event adds to its transition. One that holds only rows' matters adds nothing."""
        step = event.step or ""
        match record := event.record:
            case records.Decision():
                if defaults := payload.get("defaults"):
                    self._change_root([each for each in defaults if each[1] not in self.state])
                for move in record.moves:
                    self._move(move, payload)
            case records.Start():
                state = {**payload["input"], **payload["defaults"]}
                root = self.strands[ROOT] = Strand(ROOT, State(state))
                if record.unchecked:
                    root.unchecked = [["replace", *field] for field in state.items()]
                self.moving[ROOT] = None
                self.labels, self.breakpoints = payload.get("labels", {}), record.breakpoints
            case records.Outcome(restored=True):
                self._note_error(step, {"error": restore_cause(record)}, check=False)
            case records.Outcome(late=False, ignored=False):
                self._note_error(step, payload, record.check)
            case records.Answer() | records.Take():
                self.offers[step] = self._given(event, payload)
            case records.Question(again=True):
                del self.offers[step]
                self.problems[step] = payload.get("problem", ERASED)
            case records.Question():
                self.questions[step] = payload.get("question")
                for notes, part in (self.keys, "key"), (self.problems, "problem"):
                    if part in payload:
                        notes[step] = payload[part]
            case records.Notice():
                about = {"name": event.node, **event.data}
                self.notices[f"{NOTICE}{event.seq}"] = {**payload, **about}
            case records.Signal(keyed=True):
                self.early[str(event.seq)] = [event.node, payload]
            case records.Pickup():
                del self.early[str(record.signal)]
            case records.Signal():
                mailbox = self.mail.setdefault(event.node or "", deque())
                mailbox.append([event.seq, payload["patch"]])
            case records.Child(tell=True):
                self.alarms.append(f"{event.node}: its child run {record.run} is in doubt")
            case records.RunRetry() if self.run.end is None:
                self.error = self.traceback = None
            case records.Edit():
                self._change_root(payload["patch"], checked=False)
            case records.Migration():
                self._migrate(record, payload)
            case records.Conversion():
                self._convert(record, payload)
            case records.RunFork():
                # What the old run did is the old run's to undo.
                self.undoable, self.kept, self.alarms, self.error = [], {}, [], None
                self.errors, self.labels = {}, payload.get("labels", {})
                self.notices = {}
                self.tracebacks, self.problems, self.traceback = {}, {}, None
                self.flows.keep_only(self.steps)
                self.uncollected = []
                self._change_root(payload.get("patch", []), checked=False)
            case records.Erasure():
                self._forget()
            case records.Stall():
                self.stalled, self.stall_traceback = payload["reason"], payload.get("traceback")

    def _forget(self) -> None:
        """A fold that was made before the erasure then says no more than one made after it."""
        self.strands = {ROOT: Strand(ROOT, State({}), "arrived")}
        self.moving, self.mail, self.kept, self.usage, self.labels = {}, {}, {}, {}, {}
        self.alarms, self.undoable, self.incomplete = [], [], True
        self.flows, self.provisional, self.early, self.notices = Journals(), {}, {}, {}
        self.error, self.traceback = self.error and ERASED, None

    def _note_error(self, step: str, payload: Data, check: bool) -> None:
        """What went wrong in `reconcile` is added to the cause of the doubt, and never hides it."""
        error, traceback = payload.get("error"), payload.get("traceback")
        if not check:
            self.tracebacks.pop(step, None)
        if traceback:
            earlier = self.tracebacks.get(step, "").partition(_THEN_RAISED)[0]
            self.tracebacks[step] = earlier + _THEN_RAISED * check + traceback
        if check and error:
            self.errors[step] = self.errors.get(step, LOST).partition(_THEN)[0] + _THEN + error
        elif error:
            self.errors[step] = error
        elif not check:
            self.errors.pop(step, None)  # an earlier attempt's error does not explain this one

    def _given(self, event: Event, payload: Data) -> list[Patch]:
        """The event's own patch, or those of the signals that it takes."""
        if not isinstance(take := event.record, records.Take):
            return [payload.get("patch", [])]
        mailbox = self.mail.get(take.mailbox, deque())
        return [mailbox.popleft()[1] for _ in range(take.count)]

    def _succeeded(self, step: StepRow, event: Event, payload: Data) -> None:
        patch = [change for each in self._given(event, payload) for change in each]
        if step.duty == "hook":
            return
        if event.type == "child" and step.abandoned:
            self.uncollected += [step.id] if step.declared else []
            return self._let_go(step)
        self.path.append(step.node)
        if step.duty == "undo":
            self.kept.pop(step.id.removesuffix(UNDO), None)
            return self._change_root(patch)
        if logged := self.flows.call(step.id):  # its strand stays at the flow
            if step.declared and not logged.call.deferred:
                self.strands[outer_id(step.id)].change(patch, checked=event.type == "outcome")
        elif strand := self.strands.get(outer_id(step.id)):
            strand.change(patch, checked=event.type == "outcome")
            self._leave(strand, "next", None)
            self._keep(step.id, strand)
        elif kept := self.kept.get(step.id):
            self.kept[step.id] = (kept[0].then(patch), *kept[1:])
        if step.undoable:
            self.undoable.append([step.id, step.node])
        else:
            self.kept.pop(step.id, None)

    def _let_go(self, step: StepRow) -> None:
        """A child that was stopped without undo may have acted, so a later undo must reach it."""
        if not step.undoable or self.run.undo:
            self.kept.pop(step.id, None)
            return
        if strand := self.strands.get(outer_id(step.id)):
            self._keep(step.id, strand)
        self.undoable.append([step.id, step.node])

    def _move(self, move: moves.Move, payload: Data) -> None:
        match move:
            case moves.StepMove():
                self._schedule(move)
            case moves.ForkMove():
                strand = self._moved(move.strand, "forked")
                strand.numbered += 1
                fork_id = nested_id(strand.id, strand.numbered)
                fork = strand.fork = OpenFork(fork_id, move.to, move.join, move.count)
                fork.first, fork.limit = bool(move.first), move.concurrency
                fork.items, fork.item_like = payload.get("items", {}).get(fork_id), move.like
                self.moving[strand.id] = None
            case moves.ArriveMove():
                strand = self._moved(move.strand, "arrived")
                parent, fork = self.fork_of(strand.id)
                # Let go of its copy of the state, or a map would hold one for every item.
                strand.state = parent.state.then(list(strand.patch))
                fork.arrived.append(int(strand.id.rpartition(".")[2]))
                if fork.done or fork.startable:
                    self.moving[parent.id] = None
            case moves.JoinMove():
                self._join(self.strands[move.strand], move.local)
            case moves.DivertMove() if flow := flow_of(move.of):
                step, traceback = self.rows.touched[move.of], self.tracebacks.get(move.of)
                self.flows[flow].fail(step, _error(payload, move.of), traceback, self.run.seq)
            case moves.DivertMove():
                error = _error(payload, move.of) if move.via == "error" else None
                self._leave(self.strands[outer_id(move.of)], move.via, error)
            case moves.CloseMove():
                self.kept.pop(move.of, None)
            case moves.DoubtMove() | moves.FailMove():
                error = _error(payload, about := move.of or "run")
                if move.tell:
                    self.alarms.append(error)
                undoing = about.endswith(UNDO)  # the snapshot reports those apart
                if isinstance(move, moves.FailMove) and self.error is None and not undoing:
                    self.error = error
                    self.traceback = payload.get("tracebacks", self.tracebacks).get(about)
            case moves.CompleteMove():
                self._moved(ROOT, "arrived")
            case moves.AgainMove() | moves.PauseMove() | moves.UnwoundMove():
                pass
            case _:
                assert_never(move)

    def _schedule(self, move: moves.StepMove) -> None:
        if move.step in self.notices:
            self.questions[move.step] = self.notices.pop(move.step)
        elif move.duty == "hook":
            self.hooks += 1
            self.questions[move.step] = self.alarms.pop(0)
        elif move.duty == "undo":
            self.undoable.pop()
        else:
            strand_id = outer_id(move.step)
            if strand_id not in self.strands:
                self._start_strand(strand_id)
            strand = self._moved(strand_id, "step")
            strand.node = move.node
            strand.numbered += 1
            strand.steps += 1
            if move.kind == "flow":
                self.flows[move.step] = Journal(move.node, self.usage)

    def _start_strand(self, strand_id: str) -> None:
        parent, fork = self.fork_of(strand_id)
        strand = self.strands[strand_id] = Strand(strand_id, parent.state, error=parent.error)
        strand.item, strand.item_like = parent.item, parent.item_like
        if fork.items is not None:
            strand.item, strand.item_like = fork.items[fork.started], fork.item_like
        fork.started += 1
        if not fork.startable and not fork.done:
            self.moving.pop(parent.id, None)

    def _join(self, strand: Strand, local: Iterable[str]) -> None:
        assert strand.fork
        patch = joined_patch(self.contributors(strand.fork), local)
        for inner in self.inner_strands(strand):
            del self.strands[inner.id]
            self.moving.pop(inner.id, None)
            if (step := nested_id(inner.id, inner.numbered)) in self.steps:
                self._keep(step, inner)
        strand.change(patch, checked=False)
        strand.phase, strand.node, strand.fork = "entering", strand.fork.join, None
        strand.error = None

    def _migrate(self, migration: records.Migration, payload: Data) -> None:
        renamed = migration.renamed
        for strand in self.strands.values():
            strand.node, strand.unchecked, strand.checked_state = renamed(strand.node), [], None
            strand.patch = payload.get("strands", {}).get(strand.id, strand.patch)
            if fork := strand.fork:
                fork.targets, fork.join = [*map(renamed, fork.targets)], renamed(fork.join)
        self.strands[ROOT].change(payload.get("patch", []), checked=True)
        self.rebase()
        for step, patch in payload.get("kept", {}).items():
            if kept := self.kept.get(step):
                self.kept[step] = (kept[0].then(patch), *kept[1:])
        signals = payload.get("mail", {})
        self.mail = {
            renamed(name): deque([seq, signals.get(str(seq), patch)] for seq, patch in unread)
            for name, unread in self.mail.items()
        }
        self.early = {seq: [renamed(name), signal] for seq, (name, signal) in self.early.items()}
        self.offers |= payload.get("offers", {})
        self.undoable = [[s, node if flow_of(s) else renamed(node)] for s, node in self.undoable]
        for flow, journal in self.flows.items():
            journal.node = renamed(journal.node)
            if (view := journal.last_view) and (patch := payload.get("kept", {}).get(flow)):
                journal.last_view = view._replace(state=State(view.state).then(patch).value)
        self.breakpoints = [*map(renamed, self.breakpoints)]

    def _convert(self, conversion: records.Conversion, payload: Data) -> None:
        root, flow = self.strands[ROOT], conversion.step
        root.change(payload.get("patch", []), checked=True)
        root.unchecked, root.checked_state = [], None
        self.strands, self.moving, self.kept = {ROOT: root}, {}, {}
        root.phase, root.node, root.fork, root.error = "step", conversion.node, None, None
        root.numbered = int(flow)
        journal = self.flows[flow] = Journal.converted(conversion, payload, self.usage)
        if flow not in self.steps:
            journal.last_view = root.view(self.run.seq)
        for call in conversion.calls:
            for notes in (self.questions, self.errors, self.tracebacks, self.problems):
                if call.was and call.was in notes:
                    notes[call.step] = notes[call.was]

    def fork_of(self, strand_id: str) -> tuple[Strand, OpenFork]:
        parent = self.strands[outer_id(outer_id(strand_id))]
        assert parent.fork
        return parent, parent.fork

    def contributors(self, fork: OpenFork) -> list[Strand]:
        return [self.strands[nested_id(fork.id, index)] for index in fork.contributors]

    def inner_strands(self, strand: Strand) -> list[Strand]:
        """All strands below this one, each after its parent."""
        found = [strand]
        for each in found:
            if fork := each.fork:
                found.extend(self.strands[nested_id(fork.id, i)] for i in range(fork.started))
        return found[1:]

    def _moved(self, strand_id: str, phase: Any) -> Strand:
        strand = self.strands[strand_id]
        strand.phase, strand.unchecked, strand.checked_state = phase, [], None
        self.moving.pop(strand_id, None)
        return strand

    def _leave(self, strand: Strand, via: str, error: str | None) -> None:
        strand.phase, strand.via, strand.error = "leaving", via, error
        self.moving[strand.id] = None

    def _keep(self, step: str, strand: Strand) -> None:
        self.kept[step] = (strand.state, strand.item, strand.item_like)

    def _change_root(self, patch: Patch, *, checked: bool = True) -> None:
        root = self.strands[ROOT]
        root.change(patch, checked=checked)
        if patch:
            self.rebase()

    def rebase(self) -> None:
        """Have every strand see its parent's state as it now is, plus its own changes."""
        for strand in self.inner_strands(self.strands[ROOT]):
            strand.state = self.fork_of(strand.id)[0].state.then(list(strand.patch))


def _error(payload: Data, about: str) -> str:
    return ERASED if payload is _BLANK else str(payload["errors"][about])


def fold(run: str, events: Iterable[Event]) -> Fold:
    folded = Fold(run)
    for event in events:
        folded.apply(event)
    return folded
