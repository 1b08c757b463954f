"""Checks for a client that has only a state's JSON Schema, not its class.

They cannot run the class's validators, so a process that has the code checks again.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any
from uuid import UUID

from pydantic import ConfigDict, TypeAdapter

from plait.graph.state.messages import missing_fields, place, unknown_field
from plait.graph.state.plain import fields_of, to_plain
from plait.protocol.errors import InvalidValue
from plait.protocol.files import is_file_schema
from plait.protocol.values import (
    MAX_VALUE,
    Plain,
    brief,
    check_bounds,
    check_value,
    clean_text,
    clone,
    pack,
    unpack,
)

Schema = dict[str, Any]

_FORMATS: dict[str, tuple[type, str]] = {
    "date": (date, "a date such as 2030-01-31"),
    "date-time": (datetime, "a date and time such as 2030-01-31T09:30:00Z"),
    "time": (time, "a time such as 09:30:00"),
    "duration": (timedelta, "a duration such as PT90S"),
    "decimal": (Decimal, "a decimal number such as 12.50"),
    "base64url": (bytes, "bytes in base64"),
    **{f"uuid{version}": (UUID, "a UUID") for version in ("", *"1345678")},
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def first_state(
    schema: Schema, input: object, limit: int = MAX_VALUE
) -> tuple[dict[str, Plain], dict[str, Plain]]:
    """A run's first state, in two parts: the fields given, and the others' constant defaults."""
    what = "the input"
    values = {} if input is None else fields_of(input)
    if values is None:
        raise InvalidValue(f"{what} must be a dict of fields (a JSON object); got {brief(input)}")
    properties = schema.get("properties", {})
    for name in values:
        if name not in properties:
            raise unknown_field(what, name, properties)
    if lacking := [name for name in schema.get("required", ()) if name not in values]:
        raise missing_fields(what, lacking)
    check_bounds(values, what, limit)
    given = {name: _checked(schema, name, value, what, limit) for name, value in values.items()}
    defaults = {
        name: clone(field["default"])
        for name, field in properties.items()
        if name not in given and "default" in field
    }
    return given, defaults


def field_schema(schema: Schema, field: str) -> Schema:
    """One field's schema, with the definitions that it refers to."""
    properties = schema.get("properties", {})
    if field not in properties:
        raise unknown_field("the schema", field, properties)
    definitions = schema.get("$defs", {})
    needed: Schema = {}
    pending = [properties[field]]
    for part in pending:
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            pending += part.values()
            name = str(part.get("$ref")).removeprefix("#/$defs/")
            if name in definitions and name not in needed:
                needed[name] = definitions[name]
                pending.append(needed[name])
    result: Schema = clone({**properties[field], **({"$defs": needed} if needed else {})})
    return result


def field_value(schema: Schema, field: str, value: object, limit: int = MAX_VALUE) -> Plain:
    """`value` as plain data, having checked it against the field's schema."""
    check_bounds({field: value}, "the value", limit)
    return _checked(schema, field, value, "the value", limit)


def flaws(schema: Schema, value: Plain) -> Iterator[Any]:
    """Each way in which a value does not fit, as jsonschema's errors.

    A part of the schema that cannot be used finds none. The graph's code has the last word.
    """
    from jsonschema.exceptions import UnknownType
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    with suppress(Unresolvable, UnknownType, ValueError, TypeError, OverflowError):
        yield from _dialect()(schema, registry=Registry()).iter_errors(value)


def _checked(schema: Schema, field: str, value: object, what: str, limit: int) -> Plain:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    validator = _validator(pack(schema), field)
    try:
        plain = to_plain(value)
    except (ValueError, TypeError, RecursionError) as error:
        cause = clean_text(str(error), 200)
        raise InvalidValue(f"{what}: field {field!r}: {cause}; use JSON's types") from None
    check_value({field: plain}, what, limit)
    try:
        problem = best_match(validator.iter_errors(plain))
    except Unresolvable as error:
        raise InvalidValue(
            f"the schema of field {field!r} refers to {brief(error.ref)}, which is not part of it; "
            "define that type in the state's class"
        ) from None
    except ValueError:  # jsonschema quotes what it refuses, and huge integers cannot be quoted
        raise InvalidValue(f"{what}: field {field!r} does not fit its schema") from None
    if problem is not None:
        where = place([field, *problem.absolute_path])
        raise InvalidValue(f"{what}: field {where}: {_explain(problem)}")
    if type(plain) in (int, float) and _is_decimal(validator.schema):
        return str(plain)  # as text, so that the add reducer is exact
    return plain


def _is_decimal(schema: Schema) -> bool:
    return all(
        isinstance(option, dict)
        and (option.get("type") == "null" or option.get("format") == "decimal")
        for option in schema.get("anyOf", [schema])
    )


def _explain(problem: Any) -> str:
    """jsonschema's message, without its copy of the whole value."""
    got = brief(problem.instance)
    if problem.validator in ("anyOf", "oneOf") and problem.context:
        closer = [it for it in problem.context if it.validator != "type" or _wants_a_file(it)]
        if closer:
            return _explain(closer[0])
        kinds = dict.fromkeys(_kinds(inner.validator_value) for inner in problem.context)
        return f"expected {' or '.join(kinds)}; got {got}"
    if _wants_a_file(problem):
        return f"expected a file; got {got}. Save it first, or name its path with --file too"
    if problem.validator == "type":
        return f"expected {_kinds(problem.validator_value)}; got {got}"
    return clean_text(problem.message.replace(repr(problem.instance), got, 1), 300)


def _wants_a_file(problem: Any) -> bool:
    return isinstance(problem.instance, str) and is_file_schema(problem.schema)


def _kinds(kinds: str | list[str]) -> str:
    return kinds if isinstance(kinds, str) else " or ".join(kinds)


@lru_cache(maxsize=512)
def _validator(packed_schema: bytes, field: str) -> Any:
    from referencing import Registry

    # With a registry of its own, jsonschema fetches no reference.
    return _dialect()(field_schema(unpack(packed_schema), field), registry=Registry())


@cache
def _dialect() -> Any:
    from jsonschema import Draft202012Validator, ValidationError, validators

    # Formats are read by the parser that will load the value, so both agree on what is valid.
    config = ConfigDict(val_json_bytes="base64")
    parsers: dict[str, TypeAdapter[Any]] = {
        name: TypeAdapter(kind, config=config) for name, (kind, _) in _FORMATS.items()
    }

    def format(validator: Any, name: str, value: Any, schema: Schema) -> Iterator[Any]:
        if name not in parsers or not isinstance(value, str):
            return
        try:
            parsed = parsers[name].validate_python(value)
        except ValueError:
            yield ValidationError(f"expected {_FORMATS[name][1]}; got {value!r}")
            return
        if name == "decimal":
            bounds = {key: schema[key] for key in _BOUNDS if key in schema}
            yield from validator.descend(float(parsed), bounds)

    def pattern(validator: Any, expression: str, value: Any, schema: Schema) -> Iterator[Any]:
        try:
            if isinstance(value, str) and not re.search(expression, value):
                yield ValidationError(f"{value!r} does not match {expression!r}")
        except re.error:
            return  # pydantic reads expressions that Python does not, such as \p{L}

    extend: Any = validators.extend
    return extend(Draft202012Validator, {"format": format, "pattern": pattern})
