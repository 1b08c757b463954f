"""JSON Schemas that others wrote, in any dialect and with any mistakes."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Final

from pydantic_core import SchemaError, SchemaValidator, core_schema

from plait.protocol.errors import InvalidValue
from plait.protocol.values import clean_text

# Within these, a rule that is passed over could turn good arguments into bad ones.
_NEGATING: Final = frozenset({"not", "oneOf", "if", "contains"})


def storable(schema: Any) -> Any:
    """A tool's schema is logged with each conversation, so it may hold only what the log can."""
    match schema:
        case str():
            return clean_text(schema, 6 * len(schema))  # room for every character to be escaped
        case int() if not -(2**63) <= schema < 2**63:
            return float(schema)
        case list():
            return [storable(each) for each in schema if _is_json(each)]
        case dict():
            return {storable(key): storable(each) for key, each in schema.items() if _is_json(each)}
    return schema


def _is_json(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def check_arguments(schema: dict[str, Any], arguments: dict[str, Any]) -> None:
    """Apply every rule that can be run here. The others are left to the tool's own server."""
    from jsonschema import Draft202012Validator, ValidationError, validators
    from jsonschema.exceptions import UndefinedTypeCheck, best_match
    from referencing import Registry

    under_way: list[str] = []

    def lenient(keyword: str, check: Callable[..., Any]) -> Callable[..., list[Any]]:
        def run(validator: Any, rule: Any, value: Any, within: Any) -> list[Any]:
            if keyword == "properties" and isinstance(rule, dict) and len(rule) > 1:
                each = (run(validator, {name: rule[name]}, value, within) for name in rule)
                return [error for errors in each for error in errors]
            if value is None and within.get("nullable") is True:  # OpenAPI's
                return []
            if keyword.startswith("exclusiveM") and isinstance(rule, bool):  # draft 4's
                return []
            under_way.append(keyword)
            try:
                return list(check(validator, rule, value, within) or ())
            except Exception:
                if _NEGATING.intersection(under_way[:-1]):
                    raise
                return []
            finally:
                under_way.pop()

        return run

    def pattern(_: Any, rule: str, value: Any, __: Any) -> Iterator[Any]:
        if isinstance(value, str) and not _matches(rule, value):
            yield ValidationError(f"{value!r} does not match {rule!r}")

    named = {"$schema": str(schema.get("$schema"))}
    dialect = validators.validator_for(named, Draft202012Validator)
    checks = {**dialect.VALIDATORS, "pattern": pattern}
    extend: Any = validators.extend
    made = extend(dialect, {keyword: lenient(keyword, each) for keyword, each in checks.items()})
    # With a registry of its own, jsonschema fetches no reference.
    rules = {key: rule for key, rule in schema.items() if key != "$schema"}
    if errors := list(made(rules, registry=Registry()).iter_errors(arguments)):
        try:
            problem = best_match(errors)
        except (UndefinedTypeCheck, TypeError):  # ranking them reads the schema's types
            problem = errors[0]
        raise InvalidValue(f"{problem.json_path}: {problem.message[:300]}")


def _matches(pattern: str, text: str) -> bool:
    try:  # pydantic's engine never backtracks, and knows JavaScript's \p{L} and (?<name>…)
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python(text)
    except SchemaError:  # it lacks look-arounds
        return re.search(pattern, text) is not None
