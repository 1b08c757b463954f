"""Messages as plain data, stored once however often the history around them is rewritten."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic_ai import ModelMessage, ModelMessagesTypeAdapter
from pydantic_core import from_json

T = TypeVar("T")


def write(messages: Sequence[ModelMessage]) -> list[Any]:
    text = ModelMessagesTypeAdapter.dump_json(list(messages), by_alias=True, fallback=str)
    plain: list[Any] = from_json(text)
    return plain


def read(plain: Sequence[Any]) -> list[ModelMessage]:
    return ModelMessagesTypeAdapter.validate_python(plain)


def difference(before: list[Any], after: list[Any]) -> list[Any]:
    """`after`, with `[start, stop]` for each stretch that it has from `before`."""
    places = {json.dumps(message): place for place, message in enumerate(before)}
    edit: list[Any] = []
    for message in after:
        if (place := places.get(json.dumps(message))) is None:
            edit.append(message)
        elif edit and isinstance(edit[-1], list) and edit[-1][1] == place:
            edit[-1][1] += 1
        else:
            edit.append([place, place + 1])
    return edit


def edited(before: list[T], edit: list[Any], load: Callable[[Any], T]) -> list[T]:
    after: list[T] = []
    for each in edit:
        after += before[slice(*each)] if isinstance(each, list) else [load(each)]
    return after


def from_thread(thread: list[Any]) -> list[ModelMessage]:
    """A thread has one edit for each turn."""
    plain: list[Any] = []
    for turn in thread:
        plain = edited(plain, turn["messages"], lambda message: message)
    return read(plain)


def for_thread(before: list[Any], after: Sequence[ModelMessage]) -> list[Any]:
    return [{"messages": difference(before, write(after))}]
