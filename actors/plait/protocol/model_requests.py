"""What a model saw, stored so that it can be rebuilt exactly.

The log already holds the step's state. So a run of messages that stands in a list of the state is
recorded as a reference to it, and storage stays linear in the conversation. An adopted agent's
history is in no state, so its requests refer to earlier ones instead, by `digests` of their parts.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Final

from plait.protocol.files import as_file

State = Mapping[str, Any]
_WORTH_SHARING: Final = ("system", "tools", "output")
_FEW: Final = 5  # the most keys of a dict that is searched for them
_REFERENCES: Final = ("from_state", "from_earlier", "digests")


def describe_request(request: Mapping[str, Any], state: State) -> dict[str, Any]:
    described = {name: value for name, value in request.items() if value not in (None, [])}
    messages = [_with_plain_files(it) if it.get("files") else it for it in request["messages"]]
    described["messages"] = list(_spans(messages, state))
    for name in _WORTH_SHARING:
        if name in described and (place := _find(described[name], state)):
            described.setdefault("from_state", {})[name] = place
            del described[name]
    return described


class EarlierParts:
    """The parts of a run's requests so far, by their digests."""

    def __init__(self) -> None:
        self._parts: dict[str, Any] = {}
        self._messages: dict[str, tuple[Any, list[Any]]] = {}  # the link before, and what is new

    def add(self, described: Mapping[str, Any]) -> None:
        for name, digest in described.get("digests", {}).items():
            before = described.get("from_earlier", {}).get(name)
            if name == "messages":
                self._messages[digest] = (before and self._messages[before], described[name])
            elif before is None:
                self._parts[digest] = described[name]

    def get(self, name: str, digest: str) -> Any:
        if name != "messages":
            return self._parts[digest]
        pieces, link = [], self._messages[digest]
        while link:
            link, new = link
            pieces.append(new)
        return [message for piece in reversed(pieces) for message in piece]


def rebuild_request(
    described: Mapping[str, Any], state: State, earlier: EarlierParts
) -> dict[str, Any]:
    request = {name: value for name, value in described.items() if name not in _REFERENCES}
    for name, (field, *key) in described.get("from_state", {}).items():
        request[name] = state[field][key[0]] if key else state[field]
    request["messages"] = []
    for name, digest in described.get("from_earlier", {}).items():
        request[name] = earlier.get(name, digest)
    for span in described["messages"]:
        if isinstance(span, list):
            field, first, last = span
            request["messages"] += map(_as_message, state[field][first:last])
        else:
            request["messages"].append(span)
    return request


def calls_in(payload: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The model calls of an outcome. A body may record "calls" of its own."""
    calls = payload.get("facts", {}).get("calls")
    found = calls if isinstance(calls, list) else ()
    return [each for each in found if _is_call(each)]


def _is_call(value: object) -> bool:
    match value:
        case {"request": {"model": _, "messages": [*_]}, "usage": {}}:
            return True
    return False


def _with_plain_files(message: dict[str, Any]) -> dict[str, Any]:
    """As the state holds it."""
    return message | {"files": [asdict(as_file(each)) for each in message["files"]]}


def _spans(messages: Sequence[Any], state: State) -> Iterator[Any]:
    """Each is a message, or `[field, first, last]`."""
    lists = {name: value for name, value in state.items() if isinstance(value, list) and value}
    for name, items in lists.items():
        if messages[: len(items)] == items:  # the usual case, at little cost however long it is
            yield [name, 0, len(items)]
            messages = messages[len(items) :]
            del lists[name]
            break
    places: dict[Any, tuple[str, int]] = {}
    for name, items in lists.items():
        for index, item in enumerate(items):
            places.setdefault(_key(item), (name, index))
    span: list[Any] | None = None
    for message in messages:
        if span and _stands_at(message, lists[span[0]], span[2]):
            span[2] += 1
            continue
        field, index = places.get(_key(message), ("", 0))
        span = (
            [field, index, index + 1] if _stands_at(message, lists.get(field, []), index) else None
        )
        yield span or message


def _stands_at(message: Any, items: list[Any], index: int) -> bool:
    return index < len(items) and _as_message(items[index]) == message


def _as_message(item: Any) -> Any:
    return {"role": "user", "content": item} if isinstance(item, str) else item


def _key(item: Any) -> Any:
    item = _as_message(item)
    if not isinstance(item, dict) or not isinstance(content := item.get("content"), str):
        return None
    calls = item.get("tool_calls")
    return (
        str(item.get("role")),
        content,
        str(item.get("tool_call_id")),
        (calls and str(calls)[:99]) or "",
    )


def _find(value: Any, state: State) -> list[str] | None:
    for name, held in state.items():
        if held == value:
            return [name]
        small = isinstance(held, dict) and len(held) <= _FEW
        if small and (keys := [key for key, each in held.items() if each == value]):
            return [name, keys[0]]
    return None
