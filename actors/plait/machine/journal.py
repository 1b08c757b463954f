"""What the log holds of one flow: its calls, and their results in the order that they came.

Given the same results in the same order, the flow's code makes the same calls. So this is all that
a worker needs in order to get the flow to where it was.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from plait.machine.rows import StepRow
from plait.protocol.events import Data
from plait.protocol.messages import View
from plait.protocol.patches import Patch
from plait.protocol.records import Call, Calls, Conversion


class Failure(Struct):
    error: str
    traceback: str | None
    timed_out: bool
    seq: int
    turn: int
    attempt: int
    yielded: bool = False


class LoggedCall(Struct, array_like=True):
    call: Call
    arguments: Any  # or a wait's question
    returns: dict[str, Any]  # the JSON Schema of its result
    result: Any = None  # also an answer that has yet to be checked
    failure: Failure | None = None
    facts: dict[str, Any] | None = None  # of its last attempt, if that did not succeed
    abandoned: bool = False
    item: dict[str, Any] | None = None  # of a declared call, less its arguments
    patch: Patch = []  # that waits for the end of the round

    def seen_from(self, view: View) -> View:
        """What its step sees, given what its flow does."""
        if self.item is None:
            return view
        item = self.item | {"arguments": self.arguments}
        return view._replace(state=view.state | {"call": item}, item=item, item_like=None)


class Journal(Struct):
    node: str
    usage: dict[str, Any]  # the run's, when the flow began
    calls: dict[str, LoggedCall] = {}  # by step
    ended: list[str] = []  # those whose end the flow is told of
    needed: dict[str, None] = {}  # those that are open, or may yet be undone
    returns: dict[str, dict[str, Any]] = {}  # by name; a schema is logged only when it changes
    acted: int = 0  # how far the flow had read when it last made or abandoned a call
    raised: bool = False
    forgotten: dict[str, Failure] = {}  # calls that a retry lets the flow make again
    retries: int = 0
    size: int = 0  # in bytes
    last_view: View | None = None  # once the flow's step has closed
    round: int = 0  # in a flow that has rounds, the one to which its calls belong

    @classmethod
    def converted(cls, conversion: Conversion, payload: Data, usage: dict[str, Any]) -> "Journal":
        journal = cls(conversion.node, usage, round=1 if conversion.calls else 0)
        for call in conversion.calls:
            logged = journal.enter(call, said := payload.get("calls", {}).get(call.step, {}))
            logged.result = said.get("result")
            if "expired" in said:
                logged.failure = Failure("", None, True, 0, 1, 1)
            if call.was is None:
                journal.ended.append(call.step)
                del journal.needed[call.step]
        return journal

    def copy(self, step: str) -> "Journal":
        """One in which this call can end."""
        calls = self.calls | {step: replace(self.calls[step])}
        return replace(self, calls=calls, ended=[*self.ended], needed={**self.needed})

    def add(self, calls: Calls, payload: Data) -> None:
        if calls.round:
            self.round, self.calls, self.ended, self.size = calls.round, {}, [], 0
        if calls.calls or calls.abandon:
            self.acted = calls.read
        for call in calls.calls:
            self.enter(call, payload.get("calls", {}).get(call.step, {}))

    def enter(self, call: Call, said: Data) -> LoggedCall:
        if "returns" in said:
            self.returns[call.node] = said["returns"]
        returns = self.returns.get(call.node, {})
        logged = LoggedCall(call, said.get("arguments"), returns, item=said.get("item"))
        self.calls[call.step], self.needed[call.step] = logged, None
        self.forgotten.pop(call.step, None)
        return logged

    def patch_of(self, changes: list[Any], signals: dict[int, Patch]) -> Patch:
        """Each change is a patch, or names the call or the signal whose patch is in the log."""
        patch: Patch = []
        for change in changes:
            if isinstance(change, str):
                patch += self.calls[change].patch
            else:
                patch += signals[change] if isinstance(change, int) else change
        return patch

    def fail(self, step: StepRow, error: str, traceback: str | None, seq: int) -> None:
        timed_out = step.result in ("timeout", "expired")
        failure = Failure(error, traceback, timed_out, seq, step.turn, step.attempt)
        failure.yielded = step.result == "yielded"
        self.calls[step.id].failure = failure
        self.ended.append(step.id)

    def retry(self) -> None:
        """Forget the failures that ended the flow. One that it has acted on has to stand."""
        if not self.raised or self.last_view or self.round:
            return
        for step in self.ended:
            if (failure := self.calls[step].failure) and failure.seq > self.acted:
                self.forgotten[step] = failure
                del self.calls[step]
        self.ended = [step for step in self.ended if step in self.calls]
        self.raised, self.retries = False, self.retries + 1
