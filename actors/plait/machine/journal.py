"""What the log holds of one flow: its calls, and their results in the order that they came.

Given the same results in the same order, the flow's code makes the same calls. So this is all that
a worker needs in order to get the flow to where it was.
"""

from typing import Any

from msgspec import Struct

from plait.machine.rows import StepRow
from plait.protocol.events import Data
from plait.protocol.messages import View
from plait.protocol.records import Call, Calls


class Failure(Struct):
    error: str
    traceback: str | None
    timed_out: bool
    seq: int
    turn: int
    attempt: int


class LoggedCall(Struct, array_like=True):
    call: Call
    arguments: Any  # or a wait's question
    returns: dict[str, Any]  # the JSON Schema of its result
    result: Any = None  # also an answer that has yet to be checked
    failure: Failure | None = None
    facts: dict[str, Any] | None = None  # of its last attempt, if that did not succeed
    abandoned: bool = False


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

    def add(self, calls: Calls, payload: Data) -> None:
        if calls.calls or calls.abandon:
            self.acted = calls.read
        for call in calls.calls:
            said = payload.get("calls", {}).get(call.step, {})
            if "returns" in said:
                self.returns[call.node] = said["returns"]
            returns = self.returns.get(call.node, {})
            self.calls[call.step] = LoggedCall(call, said.get("arguments"), returns)
            self.needed[call.step] = None
            self.forgotten.pop(call.step, None)

    def fail(self, step: StepRow, error: str, traceback: str | None, seq: int) -> None:
        timed_out = step.result in ("timeout", "expired")
        failure = Failure(error, traceback, timed_out, seq, step.turn, step.attempt)
        self.calls[step.id].failure = failure
        self.ended.append(step.id)

    def retry(self) -> None:
        """Forget the failures that ended the flow. One that it has acted on has to stand."""
        if not self.raised or self.last_view:
            return
        for step in self.ended:
            if (failure := self.calls[step].failure) and failure.seq > self.acted:
                self.forgotten[step] = failure
                del self.calls[step]
        self.ended = [step for step in self.ended if step in self.calls]
        self.raised, self.retries = False, self.retries + 1
