"""Converts the values of one type to plain data and back."""

import dataclasses
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaSerializer, SchemaValidator, ValidationError, to_json

from plait.graph.state.blueprint import Blueprint, Node, is_native
from plait.graph.state.messages import misfit
from plait.graph.state.plain import fields_of, to_plain
from plait.protocol.errors import InvalidValue
from plait.protocol.values import Plain, check_value, clone


class Codec:
    """For one field, for the updates of its reducer, or (with no `field`) for the whole state."""

    def __init__(self, blueprint: Blueprint, node: Node, field: str | None = None) -> None:
        self._field = field
        schema = blueprint.complete(node["schema"] if node["type"] == "definitions" else node)
        self.native = is_native(schema["schema"])
        config: Any = blueprint.config
        # A nested model's ready-made validator would ignore the settings for storage.
        self._validator = SchemaValidator(schema, config, _use_prebuilt=False)
        self._serializer = SchemaSerializer(schema, config, _use_prebuilt=False)

    def read(self, plain: Plain, what: str) -> Any:
        """A typed value that shares nothing with `plain`."""
        try:
            if self.native:  # every container is made anew, and text need not be copied
                return self._validator.validate_python(
                    plain, strict=False, by_alias=False, by_name=True
                )
            try:
                return self._validator.validate_json(
                    to_json(plain), strict=False, by_alias=False, by_name=True
                )
            except ValidationError as error:
                if error.errors()[0]["type"] != "json_invalid":
                    raise
            # The JSON parser stops at integers of 4,300 digits.
            return self._validator.validate_python(
                clone(plain), strict=False, by_alias=False, by_name=True
            )
        except Exception as error:  # the user's validators may raise anything
            raise misfit(what, error, self._field) from error

    def write(self, value: Any, what: str, limit: int) -> Plain:
        """Validate `value` and give its plain form, having seen that it comes back equal."""
        typed = self._accept(value, what)
        try:
            plain = self._serializer.to_python(
                typed, mode="json", by_alias=False, round_trip=True, warnings=False
            )
        except Exception as error:
            raise self._unstorable(what, typed) from error
        check_value({self._field or "": plain}, what, limit)
        lost = _difference(typed, self.read(plain, what))
        if lost is not _NONE:
            raise self._unstorable(what, lost)
        return plain

    def write_unchanged(self, items: list[Any], limit: int) -> list[Plain] | None:
        """The plain form of `items` if they are of this list's type already, without coercion."""
        try:
            plain: list[Plain] = self.write(items, "", limit)
        except InvalidValue:
            return None
        back = self.read(plain, "")
        same_types = [item.__class__ for item in items] == [item.__class__ for item in back]
        return plain if same_types and _difference(items, back) is _NONE else None

    def _accept(self, value: Any, what: str) -> Any:
        try:
            return self._validator.validate_python(value, by_alias=True, by_name=True)
        except Exception as error:
            try:  # a strict type takes its JSON form too, as typed at a command line
                check_value({"": value}, what)
                return self._validator.validate_json(to_json(value), by_alias=True, by_name=True)
            except Exception:
                raise misfit(what, error, self._field) from error

    def _unstorable(self, what: str, value: Any) -> InvalidValue:
        culprit = _culprit(value)
        remedy = (
            "pass secrets through deps, which are never stored"
            if hasattr(culprit, "get_secret_value")
            else "declare its exact type on the field or convert it to JSON's types, "
            "and see that validators leave a valid value unchanged"
        )
        return InvalidValue(
            f"{what}: field {self._field!r} holds a {type(culprit).__name__} that would not come "
            f"back from the log as it is; {remedy}"
        )


_NONE = object()


def _difference(before: Any, after: Any) -> Any:
    """The innermost part of `before` that `after` does not equal, or `_NONE`."""
    try:
        if before == after:
            return _NONE
    except Exception:  # arrays, for one, have no truth value
        return before
    if before.__class__ is not after.__class__:
        return before
    if isinstance(before, datetime):  # in a repeated hour, times of two zones are never ==
        return _NONE if before.isoformat() == after.isoformat() else before
    if isinstance(before, BaseModel) and before.__pydantic_private__ != after.__pydantic_private__:
        return before
    ours, theirs = fields_of(before), fields_of(after)
    if ours is not None and theirs is not None:
        if lost := [key for key in ours if key not in theirs]:
            return lost[0]
        pairs = [(ours[key], theirs[key]) for key in ours]
    elif isinstance(before, list | tuple) and len(before) == len(after):
        pairs = list(zip(before, after, strict=True))
    else:
        return before
    for pair in pairs:
        if (inner := _difference(*pair)) is not _NONE:
            return inner
    if dataclasses.is_dataclass(before) and not all(f.init for f in dataclasses.fields(before)):
        return before  # they differ in a field that is not stored
    return _NONE


def _culprit(value: Any) -> Any:
    """The innermost part of `value` that has no plain form, or else `value`."""
    fields = fields_of(value)
    parts = fields.values() if fields else value if isinstance(value, list | tuple) else ()
    for part in parts:
        try:
            to_plain(part)
        except ValueError:
            return _culprit(part)
        except RecursionError:
            break
    return value
