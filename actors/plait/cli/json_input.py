"""JSON from the command line, a file (`@FILE`) or standard input (`@-`)."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from plait.protocol.errors import InvalidValue
from plait.protocol.values import MAX_DEPTH
from plait.text import decode_text


def read_json(given: str, what: str, max_value: int) -> Any:
    text = given.removeprefix("\ufeff")
    if given.startswith("@"):
        what = f"{what} {given}"
        text = _read(given[1:], what, most=16 * max_value)
    try:
        return json.loads(
            text, parse_float=_finite, parse_constant=_refuse_constant, object_pairs_hook=_unique
        )
    except json.JSONDecodeError as error:
        raise InvalidValue(
            f"{what} is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, "
            f"column {error.colno}. {_advice(given, text)}"
        ) from None
    except RecursionError:
        raise InvalidValue(f"{what} is nested deeper than the limit of {MAX_DEPTH}.") from None
    except ValueError as error:
        raise InvalidValue(f"{what}: {str(error).partition(';')[0]}.") from None


def _read(name: str, what: str, most: int) -> str:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).expanduser().open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise InvalidValue(f"{what} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, RuntimeError):  # a NUL in the name, or ~ of an unknown user
        raise InvalidValue(f"{what} cannot be read: it is not a valid path. Check it.") from None
    if len(data) > most:
        raise InvalidValue(
            f"{what} is over the limit of {most >> 20} MiB for a file. Pass a reference."
        )
    try:
        return decode_text(data)
    except InvalidValue as error:
        raise InvalidValue(f"{what}: {error}") from None


def _advice(given: str, text: str) -> str:
    if not text.strip():
        return "It is empty; write {} for no fields."
    if given.endswith(".json") and not given.startswith("@"):
        return f"To read a file, write @{given}."
    if text.strip() in ("True", "False", "None"):
        return "JSON spells these true, false and null."
    if text.lstrip().startswith(("```", "//", "/*", "#")):
        return "Remove the comment or the Markdown fence before it."
    if text.lstrip()[0] not in '{["':
        return (
            """Write true, false, a number, '{"name": "value"}', or text in double quotes """
            """inside the shell's own, as in '"yes"'."""
        )
    return "Names and text take double quotes, and neither comments nor a last comma are allowed."


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text:.40} is too large a number, so give it as text")
    return number


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name!r:.60} is given twice, so remove one")
        found[name] = value
    return found
