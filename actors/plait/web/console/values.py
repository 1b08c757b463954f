"""A value as the person who decides on it reads it: whole, and with every digit."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Final, Literal

from plait.protocol.files import ID, is_file

_PICTURES: Final = ("image/png", "image/jpeg", "image/gif", "image/webp")
_WITH_EXPONENT: Final = re.compile(r"-?\d(\.\d+)?E[+-]\d\d?")  # as `str` writes some Decimals
_DEEPEST: Final = 4


@dataclass(frozen=True)
class Shown:
    kind: Literal["text", "fields", "items", "file", "picture"]
    text: str = ""
    note: str = ""  # which is no part of the value
    parts: list[tuple[str, "Shown"]] = field(default_factory=list)
    file: str = ""

    def files(self) -> Iterator[str]:
        if self.file:
            yield self.file
        for _, part in self.parts:
            yield from part.files()


def show(value: Any, depth: int = 0) -> Shown:
    if is_file(value):
        kind: Any = "picture" if value["media_type"] in _PICTURES else "file"
        size = f"{value['size']:,} bytes" if isinstance(value["size"], int) else ""
        return Shown(kind, str(value["name"]), size, file=value["id"])
    if value is None or value in ("", [], {}):
        return Shown("text", note="none" if value is None else "empty")
    if isinstance(value, str):
        if ID.fullmatch(value):
            return Shown("file", value, file=value)
        plain = f"which is {Decimal(value):f}" if _WITH_EXPONENT.fullmatch(value) else ""
        return Shown("text", value, plain)
    if isinstance(value, dict) and depth < _DEEPEST:
        return Shown("fields", parts=[(key, show(each, depth + 1)) for key, each in value.items()])
    if isinstance(value, list) and depth < _DEEPEST:
        return Shown("items", parts=[("", show(each, depth + 1)) for each in value])
    return Shown("text", text_of(value))


def text_of(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, float) and 1e-30 < abs(value) < 1e30:
        return f"{Decimal(repr(value)):f}".removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def phrase(value: Any, width: int = 200) -> str:
    """For a sentence."""
    if is_file(value):
        text = str(value["name"])
    elif value is None or value in ("", [], {}):
        text = "none" if value is None else "empty"
    elif isinstance(value, dict):
        text = ", ".join(f"{key} {_inner(each, width)}" for key, each in value.items())
    elif isinstance(value, list):
        text = ", ".join(_inner(each, width) for each in value)
    else:
        text = f"“{value}”" if isinstance(value, str) else text_of(value)
    return text if len(text) <= width else f"{text[:width]}…"


def _inner(value: Any, width: int) -> str:
    text = phrase(value, width)
    return f"({text})" if value and isinstance(value, dict | list) else text
