"""What a person in a chat may see of a step's result. It reads the log, and loads no framework."""

from typing import Any, NamedTuple

from pydantic_core import from_json


class Said(NamedTuple):
    """A model's reply."""

    text: str
    calls: list[tuple[str, Any]]  # each tool's name and arguments
    key: str | None = None  # a later step that gives the same key has rewritten this reply


class Returned(NamedTuple):
    """What a tool gave the model."""

    value: Any
    failed: bool = False


def reply_in(result: Any, kind: str) -> Said | None:
    """None unless the step has added a reply to the conversation."""
    match kind, result:
        case "model", {"value": {"parts": parts} | {"response": {"parts": parts}}}:
            return _of_pydantic_ai(parts)
        case "model", {"response": {"output": items}} if not result.get("inner"):
            said = _of_openai_agents(items)
            # What passes its output guardrails is shown as the turn's answer.
            return said._replace(text="") if result.get("guarded") else said
        case _, {"$native": {"data": {"writes": writes}}}:
            written = [value for channel, value in writes if channel == "messages"]
            return _of_langgraph(written[-1]) if written else None
    return None


def returned_in(result: Any) -> Returned | None:
    """None if the tool has stopped for a question, and will run again."""
    match result:
        case {"$native": {"data": {"interrupts": _} | {"invalid": _}}}:
            return None
        case {"$native": {"declined": True} | {"data": {"value": {"status": "error"}}}}:
            return Returned(None, failed=True)
        case {"$native": {"data": {"guarded": True}}}:
            return Returned("")  # its guardrails have yet to see it
        case {"$native": {"data": {"value": {"type": "tool", "content": content}}}}:
            return Returned(_text(content))  # without its artifact
        case {"$native": {"data": {"value": {"$python": _} | [*_]} | {"command": _}}}:
            return Returned("")  # a command, which may hold any of the graph's state
        case {"$native": {"data": {"value": value}} | {"value": value}}:
            return Returned(value)
    return Returned(result)


def _of_pydantic_ai(parts: list[Any]) -> Said:
    text = "".join(part["content"] for part in parts if part["part_kind"] == "text")
    calls = [part for part in parts if part["part_kind"] == "tool-call"]
    return Said(text, [(call["tool_name"], _parsed(call["args"])) for call in calls])


def _of_openai_agents(items: list[Any]) -> Said:
    text = "".join(_text(item.get("content")) for item in items if item["type"] == "message")
    calls = [item for item in items if item["type"] == "function_call"]
    return Said(text, [(call["name"], _parsed(call.get("arguments"))) for call in calls])


def _of_langgraph(written: Any) -> Said | None:
    match written:
        case [*_, last] | {"$python": "after", "value": [*_, last]}:
            return _of_langgraph(last)
        case {"type": "ai"} | {"role": "assistant" | "ai"}:
            calls = [(c["name"], c["args"]) for c in written.get("tool_calls") or () if "args" in c]
            return Said(_text(written.get("content")), calls, written.get("id"))
    return None


def _text(content: Any) -> str:
    """Of a string, or of a list of blocks. A model's reasoning is left out."""
    match content:
        case str(text) | {"type": "text" | "output_text", "text": str(text)}:
            return text
        case [*blocks]:
            return "".join(map(_text, blocks))
    return ""


def _parsed(arguments: Any) -> Any:
    try:
        return from_json(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except ValueError:
        return arguments
