"""What the crash test has to know of a flow's calls: steady names, and how each really ended."""

from collections import Counter
from typing import Any

from plait.graph.reducers import Replace
from plait.hooks import BodyCall
from plait.protocol.names import CALL, UNDO, call_id, flow_of, step_ref
from plait.protocol.requests import CallsRequest, LogRequest, OutcomeRequest
from plait.testing.crash.journal import TrialJournal


def has_own_id(step: str) -> bool:
    """Such an id is often a model's or a framework's, and so differs from run to run."""
    return f"{CALL}x" in step


class CallNotes:
    def __init__(self, journal: TrialJournal) -> None:
        self._journal = journal
        self._names: dict[tuple[str, str], str] = {}
        self._counts = Counter[tuple[str, str, str]]()

    def steady(self, run: str, step: str) -> str:
        """A name for the step that is the same in every trial."""
        call = step.removesuffix(UNDO)
        return self._names.get((run, call), call) + step.removeprefix(call)

    def began(self, call: BodyCall) -> None:
        if flow_of(call.step) and not call.check:
            self._journal.write("fate", [step_ref(call.run, call.step), None])

    def proposed(self, request: LogRequest) -> None:
        run = request.run
        if isinstance(request, CallsRequest):
            for call in request.calls.calls:
                if has_own_id(call.step) and (run, call.step) not in self._names:
                    flow = flow_of(call.step)
                    self._counts[run, flow, call.node] += 1
                    nth = self._counts[run, flow, call.node]
                    self._names[run, call.step] = call_id(flow, f"{call.node}#{nth}")
        elif isinstance(request, OutcomeRequest) and flow_of(request.step):
            result = request.outcome.result
            if result in ("success", "fail", "retry") and not request.outcome.check:
                said = request.payload or {}
                fate = {"happened": result == "success", "result": said.get("result")}
                fate["patch"] = said.get("patch", [])
                self._journal.write("fate", [step_ref(run, request.step), fate])

    def resolution(self, ref: str) -> dict[str, Any] | None:
        """What a person who looked would find. None if its body raised, or was cut off."""
        fates: dict[str, dict[str, Any] | None] = dict(self._journal.read("fate"))
        fate = fates.get(ref, {"happened": False, "patch": []})
        if fate is None:
            return None
        update = {name: Replace(it) if op == "replace" else it for op, name, it in fate["patch"]}
        # A person's patch changes each field once.
        return fate | {"patch": update or None} if len(update) == len(fate["patch"]) else None
