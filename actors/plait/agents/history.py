"""`conversation`: a run's messages, read from its log, wherever the run stopped."""

import asyncio
from typing import Any, Final

from plait.agents.messages import (
    CONFIRMED,
    INTERRUPTED,
    Message,
    ToolCall,
    open_calls,
    result,
    user,
    with_results,
)
from plait.client import Run
from plait.machine.fold import Fold, fold
from plait.machine.strands import Strand
from plait.protocol.errors import InvalidValue
from plait.protocol.events import Event
from plait.protocol.names import ROOT, nested_id, outer_id

_NOT_STARTED: Final = "Not run: it was cancelled before it started."
_CUT_SHORT: Final = "It was cancelled before it returned. It changed nothing."
_PATIENCE: Final = 5  # seconds; the worker that was streaming may be dead
_POLL: Final = 0.05


async def conversation(run: Run[Any]) -> list[Message]:
    """An agent's messages, fit to start another run with, also after a cancel or a failure.

    Every call has a result, which says what is known of it. What the user sent and the model has
    yet to see is there, and so is text that was streamed before a cancel, marked `incomplete`.
    """
    events, folded = await _read(run)
    state, root = folded.state, folded.strands[ROOT]
    if not {"messages", "inbox", "calls"} <= state.keys():
        raise InvalidValue(
            f"Run {run.id!r} is not an agent's. If the agent is its child, give the child's run."
        )
    messages = list(state["messages"])
    if root.fork:
        for index, call in enumerate(state["calls"]):
            strand = folded.strands.get(nested_id(root.fork.id, index))
            messages.append(_result(call, strand, folded, events))
    else:
        why = _NOT_STARTED if state["calls"] else INTERRUPTED
        messages += [result(call, why, is_error=True) for call in open_calls(messages)]
    messages += map(user, filter(None, [state["prompt"], *state["inbox"]]))
    if text := _streamed(root, events):
        messages.append({"role": "assistant", "content": text, "incomplete": True})
    for _, patch in folded.mail.get("message", ()):
        messages += [user(text) for _, _, texts in patch for text in texts]
    return with_results(messages)


async def _read(run: Run[Any]) -> tuple[list[Event], Fold]:
    """What was streamed is logged a moment after the cancel, once its worker has heard of it."""
    events = await run.events()
    folded = fold(run.id, events)
    for _ in range(int(_PATIENCE / _POLL)):
        streaming = any(s.node == "think" and s.phase == "claimed" for s in folded.steps.values())
        if not (folded.run.end and streaming):
            break
        await asyncio.sleep(_POLL)
        for event in await run.events(folded.run.seq):
            events.append(event)
            folded.apply(event)
    return events, folded


def _result(call: ToolCall, strand: Strand | None, folded: Fold, events: list[Event]) -> Message:
    if strand is None:
        return result(call, _NOT_STARTED, is_error=True)
    if written := [each for _, name, new in strand.patch if name == "messages" for each in new]:
        message: Message = written[-1]
        return message
    own = [event for event in events if event.step and outer_id(event.step) == strand.id]
    if any(event.type == "resolution" and event.data["happened"] for event in own):
        return result(call, f"{CONFIRMED} {strand.state.value['result'] or ''}".strip())
    step = folded.steps.get(nested_id(strand.id, strand.numbered))
    if step and (step.unsure or (step.phase == "claimed" and step.effect != "none")):
        return result(call, INTERRUPTED, is_error=True)
    nodes = (call["name"], f"tool.{call['name']}")
    tried = [each for each in own if each.node in nodes and each.type in ("claim", "outcome")]
    if not tried or tried[-1].data.get("result") == "yielded":
        return result(call, _NOT_STARTED, is_error=True)
    error = tried[-1].payload.get("error")
    return result(call, f"It failed. {error}" if error else _CUT_SHORT, is_error=True)


def _streamed(root: Strand, events: list[Event]) -> str | None:
    if (root.node, root.phase) != ("think", "step"):
        return None
    step = nested_id(ROOT, root.numbered)
    last = next((e.payload for e in reversed(events) if (e.type, e.step) == ("outcome", step)), {})
    text = last.get("streamed", "") if last.get("incomplete") else ""
    return text if text.strip() else None
