"""What a person in a chat may see of a step's result. It reads the log, and loads no framework."""

from typing import Any, NamedTuple

from plait.audit.natives import Said, asks_again, replied, text_of


class Returned(NamedTuple):
    """What a tool gave the model."""

    value: Any
    failed: bool = False


def reply_in(result: Any, kind: str) -> Said | None:
    """None unless the step has added a reply to the conversation."""
    if (said := replied(result, kind)) is None or said.is_inner:
        return None
    # What passes its output guardrails is shown as the turn's answer.
    return said._replace(text="") if said.is_unchecked else said


def returned_in(result: Any) -> Returned | None:
    """None if the tool has stopped for a question, and will run again."""
    if asks_again(result):
        return None
    match result:
        case {"$native": {"declined": True} | {"data": {"value": {"status": "error"}}}}:
            return Returned(None, failed=True)
        case {"$native": {"data": {"guarded": True}}}:
            return Returned("")  # its guardrails have yet to see it
        case {"$native": {"data": {"value": {"type": "tool", "content": content}}}}:
            return Returned(text_of(content))  # without its artifact
        case {"$native": {"data": {"value": {"$python": _} | [*_]} | {"command": _}}}:
            return Returned("")  # a command, which may hold any of the graph's state
        case {"$native": {"data": {"value": value}} | {"value": value}}:
            return Returned(value)
    return Returned(result)
