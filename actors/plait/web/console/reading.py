"""From what was typed to values, with every flaw found at once and put in a person's words."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, Final
from zoneinfo import ZoneInfo

from plait.graph.json_checks import flaws
from plait.protocol.errors import InvalidValue
from plait.web.console.fields import ABSENT, NUMBER, Field
from plait.web.console.values import text_of

_LIMITS: Final = {
    "minimum": "Must be {} or more.",
    "maximum": "Must be {} or less.",
    "exclusiveMinimum": "Must be more than {}.",
    "exclusiveMaximum": "Must be less than {}.",
    "multipleOf": "Must be a multiple of {}.",
    "minLength": "Too short: the least number of characters is {}.",
    "maxLength": "Too long: the greatest number of characters is {}.",
    "minItems": "Give at least {}.",
    "maxItems": "Give at most {}.",
    "uniqueItems": "Give each only once.",
    "pattern": "This is not in the form that is expected, which is {}",
    "enum": "Choose one from the list.",
}
_FORMATS: Final = {
    "date": "Give a whole date, such as 2030-01-31.",
    "time": "Give a whole time, such as 09:30.",
    "date-time": "Give a whole date and time.",
    "duration": "Give a length of time, such as 01:30:00, or P3D for three days.",
}


class Reader:
    def __init__(self, sent: Mapping[str, str]) -> None:
        self._sent = sent
        self.errors: dict[str, str] = {}  # by the field's name

    def members(self, fields: list[Field]) -> dict[str, Any]:
        values = {each.key: self.value(each) for each in fields}
        return {key: value for key, value in values.items() if value is not ABSENT}

    def value(self, field: Field) -> Any:
        """`ABSENT` if it is left out, or has an error."""
        if field.value is not ABSENT and field.is_untouched(self._sent):
            return field.value
        try:
            if field.is_empty(self._sent):
                if field.value is ABSENT and not field.required:
                    return ABSENT
                if field.nullable:
                    return None
                if field.needed and field.kind != "group":
                    chosen = field.kind in ("choice", "choices")
                    raise InvalidValue("Choose one." if chosen else "Fill this in.")
            known = len(self.errors)
            value = self._read(field)
            return _checked(field, value) if len(self.errors) == known else ABSENT
        except InvalidValue as error:
            self.errors[field.name] = str(error)
            return ABSENT

    def _read(self, field: Field) -> Any:
        if field.kind == "group":
            given = field.value if isinstance(field.value, dict) else {}
            return given | self.members(field.parts)
        if field.kind == "rows":
            return [
                self.value(row)
                for row in field.inner(self._sent)
                if not row.is_left_out(self._sent)
            ]
        text = field.text(self._sent)
        if field.kind == "date-time":
            return _moment(text, field.zone_in(self._sent))
        if field.item is None:
            return _parsed(field, text)
        item, items = field.item(field.name), []
        for number, line in enumerate(text.split("\n"), 1):
            try:
                items += [_checked(item, _parsed(item, line.strip()))] if line.strip() else []
            except InvalidValue as error:
                raise InvalidValue(f"Line {number}: {error}") from None
        return items


def read_json(text: str) -> Any:
    def refuse(name: str) -> None:
        raise ValueError(f"{name} is no number")

    try:
        return json.loads(text, parse_float=_exact, parse_constant=refuse)
    except InvalidValue:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f'This is not JSON ({error}). Put text in "quotes".') from None


def _parsed(field: Field, text: str) -> Any:
    if field.kind in ("json", "choice"):
        return read_json(text)
    if field.kind not in ("integer", "number", "decimal"):
        return text.strip() if "format" in field.schema else text
    if len(text := text.strip()) > 1000 or not NUMBER.fullmatch(text):
        example = (
            "a whole number, such as 1200"
            if field.kind == "integer"
            else "a number, such as 1200.50"
        )
        raise InvalidValue(f"Must be {example}, with no commas or spaces.")
    number = Decimal(text)
    if field.kind == "decimal":
        return f"{number:f}"
    if field.kind == "integer":
        if number != int(number):
            raise InvalidValue("Must be a whole number.")
        return int(number)
    exact = _exact(text)
    return int(number) if text.lstrip("+-").isdecimal() else exact


def _exact(digits: str) -> float:
    if not math.isfinite(value := float(digits)):
        raise InvalidValue("This number is too large.")
    if Decimal(repr(value)) != Decimal(digits):
        raise InvalidValue(f"Too many digits: this would be rounded to {text_of(value)}.")
    return value


def _moment(text: str, zone: str) -> str:
    """`zone` is an offset, the name of a zone, or empty for none."""
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidValue(_FORMATS["date-time"]) from None
    if zone[:1] in ("", "+", "-") or zone == "Z":
        return when.isoformat() + zone
    try:
        when = when.replace(tzinfo=ZoneInfo(zone))
    except (KeyError, ValueError, OSError):
        raise InvalidValue("The server does not know this time zone. Give it in UTC.") from None
    if when.utcoffset() != when.replace(fold=1).utcoffset():
        raise InvalidValue("The clocks change at this time. Give it in UTC.")
    return when.isoformat()


def _checked(field: Field, value: Any) -> Any:
    for flaw in flaws(field.schema, value):
        if flaw.validator == "format" and flaw.validator_value in _FORMATS:
            words = _FORMATS[flaw.validator_value]
        elif flaw.validator in _LIMITS:
            words = _LIMITS[flaw.validator].format(text_of(flaw.validator_value))
        else:
            words = f"This does not fit: {flaw.message[:200]}."
        where = ".".join(map(str, flaw.absolute_path))
        raise InvalidValue(f"At {where}: {words}" if where else words)
    return value
