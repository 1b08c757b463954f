"""What telling `agent()` and telling an adopted agent have in common."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Final

from plait.audit.story.entries import Entry, Line, as_text
from plait.audit.story.graphs import GraphTeller
from plait.audit.story.outline import Outline, Step
from plait.audit.wording import by_text
from plait.machine.rows import StepRow
from plait.protocol.events import Data, Event

MAILBOX: Final = "message"
APPROVALS: Final = ("approval", "escalation")


class ConversationTeller(GraphTeller):
    tells_the_graph = False

    def __init__(self, outline: Outline, name: str) -> None:
        super().__init__(outline, name)
        self._unread = deque[Entry]()
        self._listening: Entry | None = None

    def messages_in(self, values: dict[str, Any]) -> Iterable[tuple[str, Any]]:
        """The user's messages in these fields of the state: the text, and what holds the files."""
        raise NotImplementedError

    def start(self, payload: Data, note: str) -> None:
        given, by = payload.get("input", {}), by_text(payload)
        said = [*self.messages_in(given)]
        if not said or note != f"started{by}" or self.rest_of(given):
            super().start({"input": self.rest_of(given)}, note)
        for text, files in said:
            self._say(payload, text, files)

    def rest_of(self, given: dict[str, Any]) -> dict[str, Any]:
        """The input, apart from the user's messages."""
        raise NotImplementedError

    def hear(self, event: Event, payload: Data) -> bool:
        if event.node != MAILBOX:
            return False
        values = {field: value for _, field, value in payload.get("patch", ())}
        for text, files in [*self.messages_in(values)] or [("", None)]:
            entry = self._say(payload, text, files)
        if self._listening:  # the wait for it is drawn with it
            entry.spans, self._listening = self._listening.spans, None
        if event.type == "signal":
            entry.pending = Line("queued", "wait")
            self._unread.append(entry)
        return True

    def take(self, count: int) -> None:
        for _ in range(min(count, len(self._unread))):
            self._unread.popleft().pending = None

    def stop(self) -> None:
        while self._unread:
            self._unread[0].pending = None
            self.outline.tell(self._unread.popleft(), Line("never read", "warn"))

    def listen(self, row: StepRow) -> Step:
        self._listening = Entry("wait", row.node, row.id)
        return Step(self._listening, "mailbox")

    def stop_listening(self) -> None:
        self._listening = None

    def drop(self, calls: Iterable[Entry]) -> None:
        for entry in calls:
            if entry.state == "open" and entry.step is None:
                self.outline.finish(entry, [Line("not run", "quiet")], "dropped")

    def _say(self, payload: Data, text: str, files: Any) -> Entry:
        entry = Entry("user", by_text(payload).removeprefix(" by ").strip())
        self.outline.attach(entry, files)
        self.outline.finish(entry, [Line(as_text(text), kind="speech")])
        return entry
