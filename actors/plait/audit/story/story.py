"""`Story`: it follows a run's steps by the machine's own rules, and tells what becomes of each."""

from collections.abc import Awaitable, Callable
from typing import Any, Final

from plait.audit.narrator import Narrator, Note
from plait.audit.story import remarks
from plait.audit.story.adopted import AdoptedTeller, is_adopted
from plait.audit.story.agents import AgentTeller, is_agent
from plait.audit.story.clock import Clock
from plait.audit.story.entries import Attempt, Entry, ItemState, Line, News, as_text, spelt
from plait.audit.story.graphs import GraphTeller
from plait.audit.story.outline import Outline, Step
from plait.audit.story.routes import Routes
from plait.audit.wording import WIDTH, span_text, time_text
from plait.machine import transitions
from plait.machine.rows import Rows, RunRow, StepRow
from plait.protocol import moves, records
from plait.protocol.events import MISSHAPEN, Data, Event, check_link, misshapen
from plait.protocol.model_requests import calls_in
from plait.protocol.names import UNDO
from plait.protocol.shape import Shape
from plait.protocol.usage import Counts, added, counted, counts

_UNTOLD: Final = records.Seal | records.Pickup | records.Notice | records.Conversion


def has_story(shape: Shape) -> bool:
    """A plain graph's events read well as they are. Those of an agent or a flow do not."""
    return is_agent(shape) or any(node["kind"] == "flow" for node in shape["nodes"].values())


class Story:
    def __init__(
        self, run: str, shapes: Callable[[str], Awaitable[Shape]], width: int | None = WIDTH
    ) -> None:
        """`shapes` gives a shape by its fingerprint, and `width` is for the narrator's notes."""
        self._shapes = shapes
        self._rows, self._outline = Rows(RunRow(run)), Outline()
        self.run, self.entries = self._rows.run, self._outline.entries
        self.maps, self.files = self._outline.maps, self._outline.files
        self.item_of = self._outline.item_of
        self.clock, self.narrator = Clock(), Narrator(None, width)
        self.usage: Counts = {}
        self.requests: list[Attempt] = []
        self.notes: list[Note] = []  # the narrator's, of the last event
        self._provisional: dict[str, Counts] = {}
        self._teller = GraphTeller(self._outline, "")
        self._routes = Routes(self._outline, self.narrator)
        self._steps: dict[str, Step] = {}
        self._past: dict[str, Step] = {}  # that may yet be undone, or be heard from again

    @property
    def shape(self) -> Shape:
        return self._routes.shape

    def _use(self, shape: Shape) -> None:
        kind = AgentTeller if is_agent(shape) else AdoptedTeller if is_adopted(shape) else None
        if type(self._teller) is not (kind or GraphTeller):
            self._teller = (kind or GraphTeller)(self._outline, shape["name"])
        self._routes.shape = shape
        self.narrator.use(shape)

    async def add(self, event: Event) -> list[News]:
        check_link(event, self.run.seq, self.run.head)
        if key := event.shape:
            self._use(await self._shapes(key))
        try:
            self.notes = self.narrator.tell(event)
            self._outline.begin(event)
            self.clock.advance(event.time)
            row = self._rows.steps.get(event.step or "")
            transitions.apply(self._rows, event)
            self._tell(event, event.payload, row)
            for touched in self._rows.touched.values():
                self._follow(touched)
            self.clock.follow_run(self.run)
        except MISSHAPEN as error:
            raise misshapen(event) from error
        return self._outline.news

    def _tell(self, event: Event, payload: Data, row: StepRow | None) -> None:
        step = self._steps.get(event.step or "") or self._past.get(event.step or "")
        match record := event.record:
            case records.Start():
                self._teller.start(payload, self._heading())
            case records.Decision():
                for move in record.moves:
                    self._move(move, event, payload)
            case records.Calls():
                self._calls(record, payload)
            case records.Conversion():
                self._convert(record)
            case records.Signal() | records.Answer() if self._teller.hear(event, payload):
                pass
            case _ if step:
                self._count(step, event, payload)
                self._about(step, event, payload)
            case _ if not isinstance(record, _UNTOLD):
                self._count(None, event, payload)
                self._note(event, payload)
        if step and row and row.id not in self._rows.steps and event.type != "calls":
            self._succeed(row, step, event, payload)

    def _heading(self) -> str:
        return self.notes[0].text.removesuffix(" [erased]")

    def _note(self, event: Event, payload: Data) -> None:
        """Of what was done to the whole run."""
        if event.type == "cancel":
            self._teller.stop()
        for row in self._rows.touched.values() if event.type == "retry" else ():
            if row.kind == "flow" and self._steps[row.id].entry.seq:  # it will end again, later
                self._steps[row.id].entry = Entry("step", row.node, row.id)
        about = f"{event.node}: " if event.step else ""
        entry = self._outline.place(Entry("run", about + self._heading(), state="done"))
        patch = payload.get("patch", [])
        self._outline.tell(entry, *remarks.changes(patch))
        if "value" in payload:
            self._outline.tell(entry, remarks.result(payload["value"]))
        self._outline.attach(entry, [patch, payload.get("value")])
        entry.state = "doubt" if self.notes[0].tone == "warn" else "done"

    def _about(self, step: Step, event: Event, payload: Data) -> None:
        entry, tell = step.entry, self._outline.tell
        match record := event.record:
            case records.Claim():
                step.claims[record.turn], entry.pending = event.seq, None
            case records.Outcome():
                self._outcome(step, event, record, payload)
            case records.Question(again=True):
                tell(entry, Line(f"sent back: {as_text(payload.get('problem', ''))}", "warn"))
            case records.Question() if step.role in ("own", "approval"):
                self._question(step, record, payload)
            case records.Answer():
                entry.pending, waited = None, self._waited(event)
                if step.role == "approval" and event.erased:
                    tell(entry, Line(f"its approval was answered{waited}"))
                elif step.role == "approval":
                    step.is_rejected = not remarks.approves(remarks.answer_in(payload))
                    tell(entry, remarks.verdict(payload, step.shown, waited))
                else:
                    tell(entry, remarks.answered(payload, waited))
                    self._outline.attach(entry, remarks.answer_in(payload))
            case records.Take() if step.role != "own":
                self._teller.take(record.count)
            case records.Timeout() if event.step in self._rows.steps:
                entry.pending = None
                tell(
                    entry,
                    Line(f"nobody answered, and its time was up{self._waited(event)}", "warn"),
                )
            case records.Child():
                entry.child = record.run
            case records.Take() | records.Timeout() | records.Resolution() | records.Stall():
                entry.pending = None
                tell(entry, Line(self._heading(), self.notes[0].tone))

    def _waited(self, event: Event) -> str:
        span = self.clock.span(event.step or "")
        return f" after {span_text(self.clock.now - span.start)}" if span else ""

    def _question(self, step: Step, question: records.Question, payload: Data) -> None:
        asked, entry = payload.get("question"), step.entry
        what = "a signal" if question.mailbox else "an answer"
        if step.role == "approval":
            step.shown, what = (
                asked.get("arguments") if isinstance(asked, dict) else None,
                "approval",
            )
        elif asked is not None and entry.arguments is None:
            self._outline.tell(entry, Line(f"asked {spelt(asked)}"))
            self._outline.attach(entry, asked)
        if not question.drain:
            self._outline.tell_for_now(entry, remarks.awaited(question, payload, what))

    def _outcome(self, step: Step, event: Event, outcome: records.Outcome, payload: Data) -> None:
        entry, facts, note = step.entry, payload.get("facts", {}), self.notes[0]
        if isinstance(model := facts.get("model"), str):
            entry.model = model
        if outcome.turn in step.claims and calls_in(payload):
            self.requests.append(Attempt(step.claims[outcome.turn], event.seq, event.attempt or 1))
            entry.requests += (self.requests[-1],)
        self._outline.tell(entry, *remarks.recorded(facts))
        if outcome.result == "success" and not (outcome.check or note.tone == "warn"):
            return
        why = payload.get("error") or payload.get("problem")
        tone = "wait" if note.tone == "wait" else "warn" if outcome.check else note.tone
        entry.pending = None
        self._outline.tell(
            entry, Line(self._heading() + (f": {as_text(why)}" if why else ""), tone)
        )
        if "streamed" in payload:
            streamed = f"streamed, incomplete: {spelt(payload['streamed'])}"
            self._outline.tell(entry, Line(streamed, "quiet", "change"))
        if outcome.result != "success":
            self._past[event.step or ""] = step
            span = self.clock.span(event.step or "")
            if span and span.activity in ("model", "work") and not outcome.late:
                span.failed = True

    def _count(self, step: Step | None, event: Event, payload: Data) -> None:
        used = counted({}, self._provisional, event, payload.get("facts", {}).get("usage"))
        if not (used := added(used, counts(payload.get("child_usage")))):
            return
        self.usage = added(self.usage, used)
        if step:
            item = step.entry.item
            for entry in (
                step.entry,
                *(each.map.entry for each in (item.and_outer() if item else ())),
            ):
                entry.usage = added(entry.usage, used)

    def _succeed(self, row: StepRow, step: Step, event: Event, payload: Data) -> None:
        step.is_over, step.entry.pending = True, None
        if step.speaks_for_entry and step.entry.state in ("doubt", "failed"):
            step.entry.state = "open"
        if step.is_rejected:
            step.entry.state = "dropped"
        elif row.abandoned and event.type == "child":
            self._outline.finish(step.entry, [Line("stopped", "quiet")], "dropped")
        else:
            self._teller.succeed(row, step, event, payload)
            self._routes.succeeded(row, step.entry)
            if step.entry.kind != "call" and step.entry.state == "open":
                step.entry.state = "done"
        if row.undoable:
            self._past[row.id] = step

    def _calls(self, calls: records.Calls, payload: Data) -> None:
        self._teller.take(calls.taken)
        for change in payload.get("changes", ()):
            if isinstance(change, list):  # the others refer to what has been told
                self._teller.change(change)
        for call in calls.calls:
            self._open(call.step, payload.get("calls", {}).get(call.step, {}).get("arguments"))
        if calls.pause:
            self._outline.place(Entry("run", self.notes[-1].text, state="done"))

    def _open(self, id: str, arguments: Any) -> None:
        row = self._rows.touched[id]
        if row.duty == "undo" and (undone := self._past.get(id.removesuffix(UNDO))):
            arguments = undone.entry.arguments
        self._steps[id] = self._teller.open(row, arguments)

    def _convert(self, conversion: records.Conversion) -> None:
        renamed = {call.was: call.step for call in conversion.calls}
        for id in [each for each in self._steps if each not in self._rows.steps]:
            self.clock.stop(id)
            step = self._steps.pop(id)
            if id in renamed:
                self._steps[renamed[id]] = step
        self._open(conversion.step, None)

    def _move(self, move: moves.Move, event: Event, payload: Data) -> None:
        if self._teller.tells_the_graph:
            self._routes.move(move, event, payload)
        match move:
            case moves.StepMove():
                self._open(move.step, None)
            case moves.AgainMove() if move.at > event.time:
                what = "reconcile is to be asked" if move.check else "to be tried again"
                line = Line(f"{what} at {time_text(move.at)}", "wait")
                self._outline.tell_for_now(self._steps[move.of].entry, line)
            case moves.DoubtMove():
                line = Line("in doubt: nobody can say whether it happened", "warn")
                self._outline.tell(self._steps[move.of].entry, line)
            case moves.DivertMove():
                self._divert(self._steps[move.of], move, payload)
            case moves.FailMove():
                error = payload.get("errors", {}).get(move.of or "run")
                what = "an undo failed" if (move.of or "").endswith(UNDO) else "failed"
                entry = self._outline.place(Entry("run", what, state="failed"))
                self._outline.tell(entry, *([Line(as_text(error), "bad")] if error else []))
            case moves.PauseMove():
                name = f"paused at the breakpoint before {move.node}"
                self._outline.place(Entry("run", name, state="done"))

    def _divert(self, step: Step, move: moves.DivertMove, payload: Data) -> None:
        """The attempt's own line has said why. An approval's end is not yet its call's."""
        step.is_over, step.entry.pending = True, None
        self._routes.left(move.of, step.entry)
        if step.speaks_for_entry:
            step.entry.state = "failed" if move.via == "error" else "dropped"

    def _follow(self, row: StepRow) -> None:
        if (step := self._steps.get(row.id)) is None:
            return
        entry, is_open = step.entry, row.id in self._rows.steps
        if is_open:
            self.clock.follow(self.run, row, None if row.kind == "flow" else entry.spans)
            if entry.state != "done" and step.speaks_for_entry:
                is_doubt = row.implies == "in_doubt"
                entry.state = "failed" if row.phase == "failed" else "doubt" if is_doubt else "open"
        else:
            self.clock.stop(row.id)
            del self._steps[row.id]
            if not step.is_over and entry.seq and entry.state != "done":
                has_begun = row.tried or row.kind in ("wait", "flow", "child")
                text = "given up" if has_begun and step.speaks_for_entry else "not run"
                self._outline.finish(entry, [Line(text, "quiet")], "dropped")
            step.is_over = True
        state = _item_state(row) if is_open and row.duty == "node" else None
        if state != step.counted and (item := self._outline.item_of(row.id)):
            for each in item.and_outer():
                each.count_step(step.counted, state)
            step.counted = state


def _item_state(row: StepRow) -> ItemState | None:
    if row.phase == "failed":
        return "failed"
    if row.kind == "flow" and row.phase == "waiting":
        return None  # its calls speak for it
    status = row.implies
    return status if status in ("in_doubt", "running", "waiting") else None
