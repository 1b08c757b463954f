"""Values that have no field of the state to type them: facts, questions, chunks."""

from contextlib import suppress
from typing import Any

from plait.graph.state.plain import to_plain
from plait.protocol.errors import InvalidValue
from plait.protocol.values import MAX_VALUE, check_bounds, check_value, clean_text, clone


def plain_data(values: dict[str, Any], what: str, limit: int = MAX_VALUE) -> dict[str, Any]:
    with suppress(InvalidValue):  # most are plain already
        check_value(values, what, limit)
        copy: dict[str, Any] = clone(values)
        return copy
    check_bounds(values, what, limit)
    try:
        plain = {name: to_plain(value) for name, value in values.items()}
    except (ValueError, TypeError, RecursionError) as error:
        cause = clean_text(str(error), 200)
        raise InvalidValue(f"{what} cannot be stored ({cause}); use JSON's types") from None
    check_value(plain, what, limit)
    return plain
