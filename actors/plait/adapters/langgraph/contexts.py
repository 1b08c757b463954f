"""Noticing that a step has changed the run's context, which the next replay would make anew."""

from collections.abc import Callable
from typing import Any

from plait.adapters.langgraph.copies import Copies, fields_of, same

Check = Callable[[Any], bool]


def unchanged(context: Any, another: Any) -> Check:
    """What two contexts share, such as a client or `ctx.deps`, is not the run's, and may change."""
    fields, others = _parts(context), _parts(another)
    if context is another:
        return lambda now: same(context, now)
    if fields is None or others is None:
        was = Copies().of(context)
        return lambda now: same(was, now)
    checks = {name: unchanged(value, others.get(name)) for name, value in fields.items()}

    def check(now: Any) -> bool:
        parts = _parts(now) or {}
        has_grown = isinstance(now, dict) and len(now) > len(checks)
        return not has_grown and all(n in parts and each(parts[n]) for n, each in checks.items())

    return check


def _parts(value: Any) -> dict[Any, Any] | None:
    return value if isinstance(value, dict) else fields_of(value)
