"""A model's arguments as the tool gets them, for the functions in `steps=` that take them by name.

To a tool that takes a number, "500" is 500. It must be that to the tool's approval as well.
"""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Final

from pydantic import ValidationError

from plait import InvalidValue
from plait.graph.callables import VARIADIC, is_context, parameters

Arguments = dict[str, Any]
Schema = Mapping[str, Any]

_TYPES: Final = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


@dataclass(frozen=True)
class ToolSignature:
    """What `validate` does not give is not converted, so it must have the schema's own type."""

    schema: Schema  # as the model is shown it
    validate: Callable[[Arguments], Mapping[str, Any]] | None = None  # the framework's

    @property
    def names(self) -> Collection[str] | None:
        """None if it may take any."""
        return None if self.schema.get("additionalProperties") else self.schema.get("properties")

    def read(self, arguments: Arguments) -> Arguments:
        """With the defaults. Raises `InvalidValue`, for the model to hear of."""
        try:
            valid = self.validate(deepcopy(arguments)) if self.validate else {}
        except ValidationError as error:  # whose own text shows injected arguments too
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
            raise InvalidValue(" ".join(faults)) from None
        except Exception as error:
            raise InvalidValue(str(error)) from None
        for name, part in self._properties.items():
            is_due = name in self.schema.get("required", ()) and "default" not in _dict(part)
            is_unchecked = name not in valid and (name in arguments or is_due)
            if is_unchecked and not self._fits(arguments.get(name), part):
                raise InvalidValue(f"{name}: It is missing, or not of the type in the schema.")
        every, names = {**self._defaults, **arguments, **valid}, self.names
        return {name: value for name, value in every.items() if names is None or name in names}

    def recall(self, arguments: Arguments, function: Callable[..., Any]) -> Arguments:
        """Those of a call that was made earlier, for its `reconcile` or its `undo`."""
        try:
            read = self.read(arguments)
        except InvalidValue:  # a validator may read the clock
            return self._defaults | arguments
        # A factory may have given the tool another value, such as a new id.
        fixed = arguments.keys() | self._defaults.keys()
        known = {name: value for name, value in read.items() if name in fixed or not value}
        if lost := needs(function) & (read.keys() - known.keys()):
            raise InvalidValue(
                f"The model left out {min(lost)!r}, and the default that the tool made for it is "
                "not logged. Make that argument required, or use ctx.key."
            )
        return known

    @property
    def _properties(self) -> Schema:
        return _dict(self.schema.get("properties"))

    @property
    def _defaults(self) -> Arguments:
        parts = self._properties.items()
        return {name: deepcopy(part["default"]) for name, part in parts if "default" in _dict(part)}

    def _fits(self, value: Any, part: Any) -> bool:
        """By its types alone. The rest is for the tool to check."""
        if "$ref" in (part := _dict(part)):
            found = self.schema
            for key in part["$ref"].split("/")[1:]:
                found = _dict(found.get(key))
            return self._fits(value, found)
        choices = part.get("anyOf") or part.get("oneOf")
        if choices and not any(self._fits(value, each) for each in choices):
            return False
        allowed = [part["type"]] if isinstance(part.get("type"), str) else part.get("type")
        kind = int if type(value) is float and value.is_integer() else type(value)
        if allowed and _TYPES.get(kind, set()).isdisjoint(allowed):
            return False
        if kind is dict:
            inner, rest = _dict(part.get("properties")), part.get("additionalProperties")
            return all(self._fits(item, inner.get(key, rest)) for key, item in value.items())
        return kind is not list or all(self._fits(item, part.get("items")) for item in value)


def needs(function: Callable[..., Any]) -> set[str]:
    """The arguments that it names, and has no default for."""
    taken = (each for each in parameters(function) if each.kind not in VARIADIC)
    return {each.name for each in taken if each.default is each.empty and not is_context(each)}


def _dict(part: Any) -> Schema:
    """A schema may also be `true`, or absent."""
    return part if isinstance(part, Mapping) else {}
