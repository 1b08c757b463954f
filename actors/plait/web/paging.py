"""Where a page of a listing begins, as text in an address."""

import base64
import json
import math
from typing import Final

from plait.client.inbox import Cursor
from plait.machine.rows import RunRow
from plait.protocol.errors import InvalidValue

SIZE: Final = 50


def write_cursor(cursor: Cursor | None) -> str | None:
    return base64.urlsafe_b64encode(json.dumps(cursor).encode()).decode() if cursor else None


def read_cursor(text: str | None) -> Cursor | None:
    if not text:
        return None
    try:
        time, id = json.loads(base64.urlsafe_b64decode(text))
        if math.isfinite(time) and id.isprintable():
            return float(time), id
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise InvalidValue("There is no such page. Pass the previous page's `next`, or none.")


def split_page(rows: list[RunRow], size: int) -> tuple[list[RunRow], str | None]:
    """Of rows that were read with one to spare: the page, and the cursor of the next."""
    page = rows[:size]
    return page, write_cursor((page[-1].created, page[-1].id)) if rows[size:] else None
