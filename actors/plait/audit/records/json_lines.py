"""JSON Lines from a file that editors and tools may have saved again, one value at a time."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from plait.protocol.errors import UnreadableLog
from plait.protocol.values import brief

LONGEST_LINE: Final = 1 << 29  # characters: room for the largest payload, spelt twice
_LONGEST_FIRST_LINE: Final = 1 << 16  # so that a foreign file is refused early
_BLANK: Final = " \t\r\n\ufeff\x1a"


class Position(NamedTuple):
    line: int = 1
    offset: int = 0  # in bytes


class BadLine(UnreadableLog):
    def __init__(self, path: Path, line: int, why: str) -> None:
        super().__init__(f"{path}, line {line}: {why}")


def read_lines(path: Path, start: Position) -> Iterator[tuple[Position, dict[str, Any]]]:
    """Each object, with the place from which it can be read again."""
    try:
        for place, text in _texts(path, start):
            try:
                value = _DECODER.decode(text)
            except json.JSONDecodeError as error:
                line = place.line + min(error.lineno - 1, text.count("\n"))
                raise _bad(path, place._replace(line=line), "it is not whole JSON") from None
            except _DuplicateKey as error:
                raise _bad(path, place, f"it has the key {error} twice") from None
            except (ValueError, RecursionError):
                raise _bad(path, place, "it has a value too long or too deep") from None
            if type(value) is not dict:
                raise _bad(path, place, "it is not a JSON object")
            yield place, value
    except OSError as error:
        raise UnreadableLog(f"{path} cannot be read: {error.strerror or error}.") from None


def _texts(path: Path, start: Position) -> Iterator[tuple[Position, str]]:
    with path.open("rb") as raw:
        # Past any byte-order mark, so that the answer names the byte order and holds at any offset.
        encoding = json.detect_encoding(raw.read(8)[4:])
        raw.seek(start.offset)
        number, offset = start
        room = limit = LONGEST_LINE if offset else _LONGEST_FIRST_LINE
        parts: list[str] = []
        with io.TextIOWrapper(raw, encoding, "replace", newline="") as file:
            while line := file.readline(room + 1):
                if not parts:
                    start = Position(number, offset)
                number, offset = number + 1, offset + len(line.encode(encoding))
                if (room := room - len(line)) < 0:
                    raise _bad(path, start, f"it is over {limit:,} characters long")
                text = line.strip(_BLANK)
                # Without -c, jq spreads an object over lines, with its last brace at the margin.
                if text == "{" or (parts and line.rstrip() != "}"):
                    parts.append(text)
                    continue
                if text:
                    yield start, "\n".join([*parts, text])
                    limit = LONGEST_LINE
                parts, room = [], limit
        if parts:
            yield start, "\n".join(parts)


def _bad(path: Path, place: Position, why: str) -> BadLine:
    cause = "damaged or cut off" if place.line > 1 else "damaged, or not made by `plait export`"
    return BadLine(path, place.line, f"{why}. The file is {cause}; get a new copy.")


class _DuplicateKey(Exception):
    """Readers differ on which of the two counts."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise _DuplicateKey(brief(Counter(key for key, _ in pairs).most_common(1)[0][0]))
    return found


_DECODER: Final = json.JSONDecoder(object_pairs_hook=_object)
