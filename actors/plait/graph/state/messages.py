"""The wording of refusals, shared by the checks with and without the state's class."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from pydantic import ValidationError

from plait.protocol.errors import InvalidValue
from plait.protocol.values import brief, clean_text

_SHOWN = 3


def unknown_field(what: str, name: object, known: Collection[str]) -> InvalidValue:
    close = get_close_matches(name[:100], known, n=1) if isinstance(name, str) else []
    hint = f"did you mean {close[0]!r}?" if close else f"its fields are {_listed(known) or 'none'}"
    return InvalidValue(f"{what}: the state has no field {brief(name)}; {hint}")


def missing_fields(what: str, names: Collection[str]) -> InvalidValue:
    noun = "field" if len(names) == 1 else "fields"
    return InvalidValue(
        f"{what} lacks the required {noun} {_listed(names)}; give a value, or declare a default "
        "(NotRequired in a TypedDict)"
    )


def misfit(what: str, error: Exception, field: str | None = None) -> InvalidValue:
    """Say where and why validation failed."""
    if not isinstance(error, ValidationError):
        where = f"field {field!r}" if field else "the state"
        cause = clean_text(f"{type(error).__name__}: {error}", 300)
        return InvalidValue(f"{what}: checking {where} raised {cause}")
    problems = []
    for problem in error.errors(include_url=False, include_context=False)[:_SHOWN]:
        path = (field, *problem["loc"]) if field else problem["loc"]
        text = clean_text(problem["msg"].removeprefix("Value error, "), 300)
        if path and problem["type"] != "missing":
            text += f" (got {brief(problem['input'])})"
        problems.append(f"field {place(path)}: {text}" if path else text)
    if error.error_count() > _SHOWN:
        problems.append(f"and {error.error_count() - _SHOWN} more")
    return InvalidValue(f"{what}: {'; '.join(problems)}")


def place(path: Iterable[object]) -> str:
    """A path into a value, quoted: 'lines[2].price'."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return repr(clean_text("".join(parts).removeprefix("."), 120))


def _listed(names: Iterable[str]) -> str:
    return clean_text(", ".join(map(repr, names)), 300)
