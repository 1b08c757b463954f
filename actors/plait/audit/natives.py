"""Reading what an adopted agent logs in its framework's own form. It loads no framework."""

from typing import Any, Final, NamedTuple

from pydantic_core import from_json

from plait.protocol.patches import Patch

_TAG: Final = "$python"
_OWN_CHANNELS: Final = ("__", "branch:", "join:")  # LangGraph's


class Said(NamedTuple):
    """A model's reply."""

    text: str
    calls: list[tuple[str, Any]]  # each tool's name and arguments
    key: str | None = None  # a later step that gives the same key has rewritten this reply
    is_inner: bool = False  # it is a sub-agent's
    is_unchecked: bool = False  # its output guardrails have yet to see it


def replied(result: Any, kind: str) -> Said | None:
    """None unless the step has added a reply to the conversation."""
    match kind, result:
        case "model", {"value": {"parts": parts} | {"response": {"parts": parts}}}:
            return _of_pydantic_ai(parts)
        case "model", {"response": {"output": items}}:
            said = _of_openai_agents(items)
            return said._replace(is_inner="inner" in result, is_unchecked="guarded" in result)
        case _, {"$native": {"data": {"writes": writes}}}:
            messages = [value for channel, value in writes if channel == "messages"]
            return _of_langgraph(messages[-1]) if messages else None
    return None


def asks_again(result: Any) -> bool:
    """Whether the step has stopped for a question, and will run again."""
    match result:
        case {"$native": {"data": {"interrupts": _} | {"invalid": _}}}:
            return True
    return False


def raised_in(result: Any) -> Any:
    """The error that a tool has given its model in place of a result, or None."""
    match result:
        case {"$native": {"data": {"raised": {"text": error} | {"message": error} | error}}}:
            return error
        case {
            "$native": {"data": {"value": {"type": "tool", "status": "error", "content": error}}}
        }:
            return text_of(error)
    return None


def written(result: Any) -> Patch | None:
    """What a node of LangGraph has written. Its reducers are not in the log."""
    match result:
        case {"$native": {"data": {"writes": writes}}}:
            own = (each for each in writes if not each[0].startswith(_OWN_CHANNELS))
            return [["replace", channel, plain(value)] for channel, value in own]
    return None


def value_of(result: Any) -> Any:
    """What the user's code returned, without what only its adapter needs."""
    match result:
        case {"$native": {"value": value}} if value is not None:
            return plain(value)
        case {"$native": {"data": {"value": {"type": "tool", "content": content}}}}:
            return text_of(content)
        case {"$native": {"data": {"value": value} | {"command": value}}}:
            return plain(value)
        case {"$native": {"data": {"writes": _}}}:
            return {channel: value for _, channel, value in written(result) or ()}
        case {"$native": {"data": {"result": {"value": value}}}} | {"result": {"value": value}}:
            return plain(value)
        case {"$native": _}:
            return raised_in(result)
    return result


def plain(value: Any) -> Any:
    """Without the marks by which an adapter makes its objects again."""
    match value:
        case {"$python": "message", "type": role, "content": content}:
            calls = [{c["name"]: c["args"]} for c in value.get("tool_calls") or () if "args" in c]
            return {role: text_of(content)} | ({"calls": calls} if calls else {})
        case {"$python": _, "value": inner}:
            return plain(inner)
        case dict():
            return {key: plain(each) for key, each in value.items() if key != _TAG}
        case list():
            return [*map(plain, value)]
    return value


def spoken_in(given: Any) -> str:
    """The last message of a turn's input, in any form that a framework takes. Otherwise empty."""
    match given:
        case str(text) | ["user" | "human", str(text)]:
            return text
        case {"messages": inner} | {"content": inner} if len(given) == 1 or "content" in given:
            return spoken_in(inner)
        case [*_, {"role": _} | {"content": _} | [_, _] as last]:
            return spoken_in(last)
    return text_of(given) if isinstance(given, list) else ""


def text_of(content: Any) -> str:
    """Of a string, or of a list of blocks. A model's reasoning is left out."""
    match content:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case [*blocks]:
            return "".join(map(text_of, blocks))
    return ""


def _of_pydantic_ai(parts: list[Any]) -> Said:
    text = "".join(part["content"] for part in parts if part["part_kind"] == "text")
    calls = [part for part in parts if part["part_kind"] == "tool-call"]
    return Said(text, [(call["tool_name"], _parsed(call["args"])) for call in calls])


def _of_openai_agents(items: list[Any]) -> Said:
    text = "".join(text_of(item.get("content")) for item in items if item["type"] == "message")
    calls = [item for item in items if item["type"] == "function_call"]
    return Said(text, [(call["name"], _parsed(call.get("arguments"))) for call in calls])


def _of_langgraph(messages: Any) -> Said | None:
    match messages:
        case [*_, last] | {"$python": "after", "value": [*_, last]}:
            return _of_langgraph(last)
        case {"type": "ai"} | {"role": "assistant" | "ai"}:
            calls = [
                (c["name"], c["args"]) for c in messages.get("tool_calls") or () if "args" in c
            ]
            return Said(text_of(messages.get("content")), calls, messages.get("id"))
    return None


def _parsed(arguments: Any) -> Any:
    try:
        return from_json(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except ValueError:
        return arguments
