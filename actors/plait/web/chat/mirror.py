"""The events that bring a front end's messages into line with the transcript.

What has only grown is sent as text, calls and results. The protocol cannot take text back, so any
other change is sent as a snapshot of all the messages.
"""

from collections.abc import Iterator, Sequence

from ag_ui import core
from ag_ui.core import AssistantMessage, BaseEvent, Message, ToolMessage, UserMessage


class Mirror:
    def __init__(self, theirs: Sequence[Message]) -> None:
        self._shown = {message.id: message for message in theirs}
        self._streaming: list[str] = []

    def reset(self, messages: Sequence[Message]) -> Iterator[BaseEvent]:
        yield from self.close()
        # A client keeps the messages that it has where they are, and adds the others at the end.
        ids = dict.fromkeys(message.id for message in messages)
        kept = (id for id in self._shown if id in ids)
        misplaced = (place for place, (a, b) in enumerate(zip(kept, ids, strict=False)) if a != b)
        if (first := next(misplaced, None)) is not None:
            yield core.MessagesSnapshotEvent(messages=[*messages[:first]])
        yield core.MessagesSnapshotEvent(messages=[*messages])
        self._shown = {message.id: message for message in messages}

    def update(
        self, messages: Sequence[Message], drafts: Sequence[AssistantMessage] = ()
    ) -> Iterator[BaseEvent]:
        if not self._has_grown([*messages, *drafts]):
            yield from self.reset(messages)
        for message in messages:
            if isinstance(message, AssistantMessage):
                yield from self._extend(message)
                yield from self._finish(message)
            elif isinstance(message, ToolMessage) and message.id not in self._shown:
                yield core.ToolCallResultEvent(
                    message_id=message.id,
                    tool_call_id=message.tool_call_id,
                    content=message.content,
                )
        for draft in drafts:
            yield from self._extend(draft)
        self._shown = {message.id: message for message in (*messages, *drafts)}

    def close(self) -> Iterator[BaseEvent]:
        while self._streaming:
            yield core.TextMessageEndEvent(message_id=self._streaming.pop())

    def _has_grown(self, messages: Sequence[Message]) -> bool:
        old, kept = [*self._shown], 0
        for new in messages:
            if kept < len(old) and new.id == old[kept]:
                if not self._extends(new, self._shown[new.id]):
                    return False
                kept += 1
            elif new.id in self._shown or not _can_be_added(new, last=kept == len(old)):
                return False
        return kept == len(old)

    def _extends(self, new: Message, old: Message) -> bool:
        if new.id in self._streaming and isinstance(new, AssistantMessage):
            return (new.content or "").startswith(str(old.content))
        if isinstance(new, UserMessage):  # what the front end has added to it may stay
            return new.content == old.content
        return new is old or new == old

    def _extend(self, message: AssistantMessage) -> Iterator[BaseEvent]:
        old = self._shown.get(message.id)
        if old is None and message.content:
            self._streaming.append(message.id)
            yield core.TextMessageStartEvent(message_id=message.id, role="assistant")
        if message.id in self._streaming:
            sent = len(str(old.content)) if old else 0
            if delta := (message.content or "")[sent:]:
                yield core.TextMessageContentEvent(message_id=message.id, delta=delta)

    def _finish(self, message: AssistantMessage) -> Iterator[BaseEvent]:
        if message.id in self._streaming:
            self._streaming.remove(message.id)
            yield core.TextMessageEndEvent(message_id=message.id)
        elif message.id in self._shown:
            return
        for call in message.tool_calls or ():
            yield core.ToolCallStartEvent(
                tool_call_id=call.id,
                tool_call_name=call.function.name,
                parent_message_id=message.id,
            )
            yield core.ToolCallArgsEvent(tool_call_id=call.id, delta=call.function.arguments)
            yield core.ToolCallEndEvent(tool_call_id=call.id)


def _can_be_added(message: Message, last: bool) -> bool:
    """A client puts a result after its call, and anything else at the end."""
    return isinstance(message, ToolMessage) or (last and isinstance(message, AssistantMessage))
