"""One request and its events, which the protocol calls a run.

A request hands over whatever is new in it, and then follows the thread until that is at rest. One
that is sent again has nothing new, so to reconnect is only to follow.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Final

from ag_ui import core
from ag_ui.core import BaseEvent, Message, RunAgentInput, UserMessage

from plait.machine.snapshot import Snapshot
from plait.web.chat import interrupts
from plait.web.chat.attachments import text_of, uploads_in
from plait.web.chat.errors import ChatError
from plait.web.chat.mirror import Mirror
from plait.web.chat.requests import last_said, wants_to_wait
from plait.web.chat.thread import Thread
from plait.web.chat.transcript import APPROVALS
from plait.web.users import MAILBOX

_MAX_UNREAD: Final = 20


class Exchange:
    def __init__(self, thread: Thread, given: RunAgentInput) -> None:
        self._thread, self._given, self._transcript = thread, given, thread.transcript
        self._mirror = Mirror(given.messages)
        self._opening: list[Message] = []
        self._refusal: ChatError | None = None

    async def deliver(self) -> None:
        """Done before the response begins, so that its first event says that this is durable."""
        self._opening = self._transcript.messages
        try:
            await self._deliver()
        except ChatError as refusal:
            self._refusal = refusal

    async def events(self) -> AsyncGenerator[BaseEvent]:
        given, transcript = self._given, self._transcript
        yield core.RunStartedEvent(
            thread_id=given.thread_id, run_id=given.run_id, protocol_version=core.PROTOCOL_VERSION
        )
        for event in self._mirror.reset(self._opening):
            yield event
        if self._refusal or self._thread.run is None:
            yield self._refusal.event if self._refusal else self._finished()
            return
        async with aclosing(self._thread.follow()) as changes:
            async for resting in changes:
                ending = await self._ending(resting) if resting else None
                for event in self._mirror.update(
                    transcript.messages, () if ending else transcript.drafts.messages
                ):
                    yield event
                if ending:
                    for event in ending:
                        yield event
                    return

    async def _deliver(self) -> None:
        thread, entries = self._thread, self._given.resume or []
        new = [each for each in last_said(self._given) if self._is_new(each)]
        if not (new or entries):
            return
        waits = interrupts.open_to(thread.user, await thread.run.snapshot()) if thread.run else {}
        if new and waits.keys() - {entry.interrupt_id for entry in entries}:
            raise ChatError("interrupt_open")
        if new and len(new) + len(self._transcript.unread) > _MAX_UNREAD:
            raise ChatError("too_many_messages")
        uploads = [*map(uploads_in, new)]
        if not all(
            text_of(each).strip() or files for each, files in zip(new, uploads, strict=True)
        ):
            raise ChatError("empty_message")
        await interrupts.resume(thread, entries, waits)
        for message, files in zip(new, uploads, strict=True):
            await thread.send(message.id, text_of(message), files)
            self._opening.append(message)

    def _is_new(self, message: UserMessage) -> bool:
        logged = self._transcript.message(message.id)
        if logged and not (isinstance(logged, UserMessage) and text_of(logged) == text_of(message)):
            raise ChatError("cannot_edit")
        return logged is None

    async def _ending(self, snapshot: Snapshot) -> list[BaseEvent] | None:
        """None if the response is to stay open."""
        thread = self._thread
        if snapshot.erased or snapshot.status == "cancelled":
            return [self._finished(core.RunFinishedCancelledOutcome())]
        if snapshot.status == "failed":
            return [ChatError("run_failed").event]
        if waits := interrupts.open_to(thread.user, snapshot):
            asked = [await interrupts.describe(thread, *each) for each in waits.items()]
            return [self._finished(core.RunFinishedInterruptOutcome(interrupts=asked))]
        if reason := _held_up_by(snapshot):
            notice = core.CustomEvent(name="plait.waiting", value={"reason": reason})
            return None if wants_to_wait(self._given) else [notice, self._finished()]
        if last_said(self._given) or self._given.resume:  # or else it only loads the history
            if not all(self._transcript.message(each.id) for each in last_said(self._given)):
                return [ChatError("not_delivered").event]
            if self._transcript.turn_failed:
                return [ChatError("turn_failed").event]
        return [self._finished()]

    def _finished(self, outcome: core.RunFinishedOutcome | None = None) -> BaseEvent:
        return core.RunFinishedEvent(
            thread_id=self._given.thread_id,
            run_id=self._given.run_id,
            outcome=outcome or core.RunFinishedSuccessOutcome(),
        )


def _held_up_by(snapshot: Snapshot) -> str | None:
    """Why the answer is not complete, in a word that gives nothing away."""
    names = {wait.name for wait in snapshot.waits}
    if snapshot.status == "completed" or (snapshot.status == "waiting" and names == {MAILBOX}):
        return None
    return "approval" if names.intersection(APPROVALS) else "other"
