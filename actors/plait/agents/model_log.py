"""`model_calls`: what the models of a run were shown, from its log alone."""

from dataclasses import dataclass
from typing import Any

from plait.agents.base import Request, Usage
from plait.agents.messages import as_messages
from plait.agents.record import rebuild_request
from plait.client.run import Run
from plait.machine.fold import Fold
from plait.protocol.events import Event


@dataclass(frozen=True)
class ModelCall:
    node: str
    step: str
    attempt: int
    request: Request
    usage: Usage
    cost: float | None  # None if the model has no price
    error: str | None


async def model_calls(run: Run[Any]) -> list[ModelCall]:
    """Every call whose attempt has a logged outcome, in the order that the attempts began."""
    events = await run.events()
    recorded = _by_claim(events)
    fold, calls, earlier = Fold(run.id), list[ModelCall](), dict[str, Any]()
    for event in events:
        fold.apply(event)
        if event.seq not in recorded:
            continue
        step = fold.steps[event.step or ""]
        view = fold.view(step)
        assert view is not None  # only a fold from a checkpoint lacks one
        for call in recorded[event.seq]:
            parts = rebuild_request(call["request"], view.state, earlier)
            request = Request(messages=as_messages(parts.pop("messages")), **parts)
            cost = call["usage"].pop("cost", None)
            usage, error = Usage(**call["usage"]), call.get("error")
            calls.append(
                ModelCall(step.node, step.id, event.attempt or 1, request, usage, cost, error)
            )
    return calls


def _by_claim(events: list[Event]) -> dict[int, list[dict[str, Any]]]:
    """Calls are logged with an outcome, but refer to the state that its claim saw."""
    claims: dict[tuple[str | None, int | None], int] = {}
    recorded: dict[int, list[dict[str, Any]]] = {}
    for event in events:
        if event.type == "claim":
            claims[event.step, event.attempt] = event.seq
        elif event.type == "outcome" and (event.step, event.attempt) in claims:  # a flow has none
            calls = event.payload.get("facts", {}).get("calls")
            if isinstance(calls, list):  # a body may record "calls" of its own
                ours = [
                    c for c in calls if isinstance(c, dict) and {"request", "usage"} <= c.keys()
                ]
                recorded[claims[event.step, event.attempt]] = ours
    return recorded
