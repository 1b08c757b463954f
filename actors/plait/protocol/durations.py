"""Lengths of time, as people write them and as people read them."""

import re
from datetime import timedelta

from plait.protocol.errors import InvalidValue
from plait.protocol.values import brief

Duration = float | timedelta | str

_DAY = 86_400
_LONGEST = 100 * 366 * _DAY
_UNITS = {
    name: length
    for names, length in (
        ("ms msec msecs millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", _DAY),
        ("w wk wks week weeks", 7 * _DAY),
    )
    for name in names.split()
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = rf"({_NUMBER})\s*([a-z]+)(?:,?\s+)?"


def seconds(duration: Duration, what: str = "duration") -> float:
    """Read seconds, a timedelta, or text such as "90s", "1h30m" or "5 min"."""
    length: float | None = None
    if isinstance(duration, timedelta):
        length = duration.total_seconds()
    elif isinstance(duration, str):
        length = _parse(duration.strip())
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        length = duration
    if length is None:
        raise InvalidValue(
            f"{what} is {brief(duration)}, which is not a length of time; give seconds, a "
            'timedelta, or text such as "90s" or "1h30m" (units: ms, s, m, h, d, w)'
        )
    if not 0 <= length <= _LONGEST:
        raise InvalidValue(f"{what} must be between 0 and 100 years; got {brief(length)} seconds")
    return float(length)


def _parse(text: str) -> float | None:
    if len(text) > 100 or re.search(r"M\b", text):  # "3M" could well mean months
        return None
    text = text.lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    parts = re.findall(_PART, text)
    if not re.fullmatch(f"(?:{_PART})+", text) or any(unit not in _UNITS for _, unit in parts):
        return None
    return round(sum(float(number) * _UNITS[unit] for number, unit in parts), 9)


def describe(seconds: float) -> str:
    """A length of time in at most two units: "250ms", "1.5s", "1h 30m", "3d"."""
    if seconds < 0:
        return f"-{describe(-seconds)}"
    if 0 < seconds < 0.9995:
        return f"{round(seconds * 1000, 1 if seconds < 0.01 else None):g}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    if round(seconds) < 3600:
        return _two_units(divmod(round(seconds), 60), "m", "s")
    if round(seconds / 60) < 24 * 60:
        return _two_units(divmod(round(seconds / 60), 60), "h", "m")
    return _two_units(divmod(round(seconds / 3600), 24), "d", "h")


def _two_units(amounts: tuple[int, int], big: str, small: str) -> str:
    major, minor = amounts
    return f"{major}{big} {minor}{small}" if minor else f"{major}{big}"
