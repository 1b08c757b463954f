"""Patches: the data operations that steps log, and from which any state folds without code."""

import decimal
from collections.abc import Iterable
from typing import Any

from plait.protocol.errors import UnreadableLog
from plait.protocol.values import Plain, brief

Patch = list[list[Any]]
"""Operations `[op, field, value]`, where op is replace, append, merge, add or remove."""

# Exact for any real amount, yet bounded: 1e999999999 + 1 must not take a gigabyte.
_DIGITS = 10_000


class MisfitPatch(UnreadableLog, ValueError):
    """In a log it is damage. In a patch that has yet to be logged, it is a bad value."""


def apply(state: dict[str, Plain], patches: Iterable[Patch]) -> dict[str, Plain]:
    """The state after `patches`. No argument is changed, and untouched values are shared."""
    try:
        return _apply(state, patches)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise MisfitPatch(f"a logged patch does not fit the state ({error!r:.80})") from None


def _apply(state: dict[str, Plain], patches: Iterable[Patch]) -> dict[str, Plain]:
    result = dict(state)
    owned: set[str] = set()  # fields whose container this call made, and so may change in place
    for patch in patches:
        for op, field, value in patch:
            if op == "replace":
                result[field] = value
                owned.discard(field)
            elif op == "remove":
                result.pop(field, None)
                owned.discard(field)
            elif op not in ("append", "merge", "add"):
                raise UnreadableLog(f"unknown patch operation {brief(op)}; upgrade Plait")
            elif value is None:
                continue
            elif op == "add":
                result[field] = _sum(result.get(field), value)
            else:
                if field not in owned:
                    result[field] = (list if op == "append" else dict)(result.get(field) or ())
                    owned.add(field)
                if op == "append":
                    result[field].extend(value)
                else:
                    result[field].update(value)
    return result


def _sum(current: Plain, value: Plain) -> Plain:
    if current is None:
        return value
    if not isinstance(current, str) and not isinstance(value, str):
        return current + value
    # A context of its own, so that the result does not depend on the thread that folds.
    context = decimal.Context(
        _DIGITS, decimal.ROUND_HALF_EVEN, decimal.MIN_EMIN, decimal.MAX_EMAX, 1, 0, [], []
    )
    return context.to_sci_string(context.add(_decimal(current), _decimal(value)))


def _decimal(number: str | float) -> decimal.Decimal:
    return decimal.Decimal(repr(number) if isinstance(number, float) else number)
