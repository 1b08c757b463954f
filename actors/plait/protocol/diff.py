"""The patch that leads from one state to another."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from plait.protocol.patches import Patch, apply


def diff(
    before: dict[str, Any], after: dict[str, Any], reducers: Mapping[str, str] | None = None
) -> Patch:
    """With `reducers`, a change that a field's reducer could have made is written as one."""
    patch: Patch = [["remove", name, None] for name in before if name not in after]
    for name, value in after.items():
        if name not in before or before[name] != value or type(before[name]) is not type(value):
            op = (reducers or {}).get(name, "replace")
            change = [op, name, _operand(op, before.get(name), value)]
            reduces = op != "replace" and apply(before, [[change]]).get(name) == value
            patch.append(change if reduces else ["replace", name, value])
    return patch


def _operand(op: str, old: Any, new: Any) -> Any:
    match op, old, new:
        case "append", list() | None, list():
            return new[len(old or ()) :]
        case "merge", dict() | None, dict():
            return {key: value for key, value in new.items() if (old or {}).get(key, op) != value}
        case "add", int() | float() | None, int() | float():
            return new - (old or 0)
        case "add", str() | None, str():
            return str(Decimal(new) - Decimal(old or 0))
    return None
