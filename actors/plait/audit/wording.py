"""Values, patches and times as short lines of text."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Final

from plait.machine.snapshot import moment
from plait.protocol.names import END, START
from plait.protocol.patches import Patch
from plait.settings import currency

OPERATORS: Final = {"replace": "=", "append": "+=", "add": "+=", "merge": "|="}
WIDTH: Final = 100


def printable(text: str) -> str:
    """Control characters, line breaks and changes of direction are spelt out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def value_text(value: Any, width: int | None = WIDTH) -> str:
    """As JSON. Only as much of the value is read as is shown."""
    text = ""
    try:
        for piece in json.JSONEncoder(ensure_ascii=False).iterencode(value):
            text += piece
            if width and len(text) > width:
                return text[: width - 1] + "…"
    except ValueError:  # an integer too long to spell
        return text + "…"
    return text


def patch_lines(patch: Patch, width: int | None = WIDTH) -> Iterator[str]:
    for op, field, value in patch:
        change = "removed" if op == "remove" else f"{OPERATORS[op]} {value_text(value, width)}"
        yield f"{field} {change}"


def by_text(said: Mapping[str, Any]) -> str:
    """On whose word, in which roles and why, with a space before it; or nothing."""

    def stated(text: str) -> str:  # quoted if it could pass for the mark
        return value_text(text, None) if "authenticated" in text.casefold() else text

    text = f" by {stated(said['by'])}" if said.get("by") else ""
    if text and said.get("authenticated") is True:
        text += " (authenticated)"
    if said.get("roles"):
        text += f" as {', '.join(map(stated, said['roles']))}"
    return text + (f" ({stated(said['reason'])})" if said.get("reason") else "")


def path_text(path: list[str], width: int | None = WIDTH) -> str:
    return " → ".join(path if width is None or len(path) <= 20 else [*path[:5], "…", *path[-10:]])


def node_text(node: str) -> str:
    return {START: "START", END: "END"}.get(node, node)


def time_text(time: float) -> str:
    return f"{moment(time):%Y-%m-%d %H:%M:%S} UTC"


def span_text(seconds: float) -> str:
    for unit, size in ("d", 86400), ("h", 3600), ("min", 60), ("s", 1):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def money_text(cost: float) -> str:
    return f"{_number(cost)} {currency()}"


def amount_text(n: float, name: str) -> str:
    """Any name but that of tokens is the user's own, and may be no plural."""
    name = name[:-1] if n == 1 and name.endswith("tokens") else name
    return f"{_number(n)} {name.replace('_', ' ')}"


def usage_text(usage: Mapping[str, float]) -> str:
    parts = [amount_text(n, name) for name, n in usage.items() if name != "cost"]
    return " · ".join([f"cost {money_text(usage['cost'])}", *parts] if "cost" in usage else parts)


def _number(n: float) -> str:
    return f"{n:,.6f}".rstrip("0").rstrip(".")
