"""What the models of a run were shown, rebuilt from its events."""

from collections.abc import Container
from typing import Any

from plait.machine.fold import Fold
from plait.protocol.events import Event
from plait.protocol.model_requests import EarlierParts, State, calls_in, rebuild_request


class RequestReader:
    """Calls are logged with an outcome, but refer to the state that its claim saw."""

    def __init__(self, run: str, claims: Container[int]) -> None:
        """`claims` are the numbers of those whose calls are wanted."""
        self._fold, self._claims, self._earlier = Fold(run), claims, EarlierParts()
        self._states: dict[tuple[str | None, int], State] = {}  # by step and turn

    def add(self, event: Event) -> list[dict[str, Any]]:
        """Give it every event in turn. It returns an outcome's calls, with whole requests."""
        self._fold.apply(event)
        turn = (event.step, event.data.get("turn", 0))
        if event.type == "claim" and event.seq in self._claims:
            view = self._fold.view(self._fold.steps[event.step or ""])
            assert view is not None  # only a fold from a checkpoint lacks one
            self._states[turn] = view.state
        calls = calls_in(event.payload) if event.type == "outcome" else []
        for call in calls:
            self._earlier.add(call["request"])
        if not calls or (state := self._states.pop(turn, None)) is None:
            return []
        return [c | {"request": rebuild_request(c["request"], state, self._earlier)} for c in calls]
