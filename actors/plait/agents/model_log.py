"""`model_calls`: what the models of a run were shown, from its log alone."""

from dataclasses import dataclass
from typing import Any

from plait.agents.base import Request, Usage
from plait.agents.messages import as_messages
from plait.client.run import Run
from plait.machine.model_calls import RequestReader
from plait.protocol.events import Event
from plait.protocol.model_requests import calls_in


@dataclass(frozen=True)
class ModelCall:
    """One call to a model, as `model_calls` reads it from the log."""

    node: str
    step: str
    attempt: int
    request: Request
    usage: Usage
    cost: float | None  # None if the model has no price
    error: str | None


async def model_calls(run: Run[Any]) -> list[ModelCall]:
    """List a run's model calls in the order in which they began, if their attempts have ended."""
    events = await run.events()
    claims = _claims(events)
    reader, calls = RequestReader(run.id, {*claims.values()}), list[tuple[int, ModelCall]]()
    for event in events:
        for call in reader.add(event):
            parts, cost = call["request"], call["usage"].pop("cost", None)
            request = Request(messages=as_messages(parts.pop("messages")), **parts)
            about = (event.node or "", event.step or "", event.attempt or 1)
            usage, error = Usage(**call["usage"]), call.get("error")
            calls.append((claims[event.seq], ModelCall(*about, request, usage, cost, error)))
    return [call for _, call in sorted(calls, key=lambda each: each[0])]


def _claims(events: list[Event]) -> dict[int, int]:
    """The number of the claim of each outcome that has calls."""
    turns: dict[tuple[str | None, int], int] = {}
    claims: dict[int, int] = {}
    for event in events:
        turn = (event.step, event.data.get("turn", 0))
        if event.type == "claim":
            turns[turn] = event.seq
        elif event.type == "outcome" and turn in turns and calls_in(event.payload):
            claims[event.seq] = turns[turn]
    return claims
