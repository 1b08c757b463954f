"""Where a page of a listing begins, as text in an address."""

import math
from typing import Final

from plait.core.errors import InvalidValue

SIZE: Final = 50
Cursor = tuple[float, str]


def write(cursor: Cursor | None) -> str | None:
    return f"{cursor[0]!r}_{cursor[1]}" if cursor else None


def read(text: str) -> Cursor | None:
    if not text:
        return None
    time, _, name = text.partition("_")
    try:
        if math.isfinite(float(time)) and name.isprintable():
            return float(time), name
    except ValueError:
        pass
    raise InvalidValue("There is no such page. Start from the first.")
