"""One field of a state: its reducer, its default and its codecs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from plait.graph import reducers
from plait.graph.state.blueprint import Blueprint, alone, is_native, items_of, operand_of
from plait.graph.state.codec import Codec
from plait.graph.state.hints import unwrap
from plait.protocol.values import Plain

_CONSTANT_FACTORIES = (list, dict, set, frozenset, tuple, str, bytes, int, float, bool)


class Field:
    def __init__(self, blueprint: Blueprint, name: str, hint: Any, owner: str) -> None:
        declared = blueprint.fields[name]
        self.name = name
        self.alias = declared.get("validation_alias")
        self.type, metadata = unwrap(hint)
        self.local = any(item is reducers.local for item in metadata)

        node, self.sees_others = alone(declared["schema"])
        self._blueprint = blueprint
        self._bare, guarded = blueprint.bare(node)
        fitting, operand = operand_of(self._bare)
        self.op = reducers.choose(f"{owner}.{name}", metadata, fitting)
        self.codec = Codec(blueprint, node, name)
        self.operand = self.codec if self.op == "replace" else Codec(blueprint, operand, name)
        self.check_result = guarded or self.op == "add" or self._bare["type"] == "typed-dict"
        """Whether a valid value and a valid update can reduce to an invalid value."""
        self.is_divisible = not guarded and self._bare["type"] in ("list", "dict")
        """Whether each stretch of a value is a valid value too."""
        self.is_native = is_native(node)

        self._default = declared["schema"] if declared["schema"]["type"] == "default" else {}
        in_typed_dict = declared["type"] == "typed-dict-field"
        if in_typed_dict and not self._default and self._can_be_empty():
            self._default = {"default": {"append": [], "merge": {}, "add": 0}[self.op]}
        self.has_default = bool(self._default)
        self.has_constant_default = (
            "default" in self._default
            or self._default.get("default_factory") in _CONSTANT_FACTORIES
        )
        self.required = not self.has_default and declared.get("required", True)

    def _can_be_empty(self) -> bool:
        keys = self._bare.get("fields", {}).values() if self.op == "merge" else ()
        return self.op != "replace" and not any(key.get("required", True) for key in keys)

    def default(self, others: Callable[[], dict[str, Any]], limit: int) -> Plain:
        """The default in plain form. `others` gives the typed fields, if its factory wants them."""
        if "default" in self._default:
            value = self._default["default"]
        elif self._default.get("default_factory_takes_data"):
            value = self._default["default_factory"](others())
        else:
            value = self._default["default_factory"]()
        return self.codec.write(value, "the default", limit)

    @cached_property
    def items(self) -> Codec | None:
        """The codec of a list of this field's items, if it is a collection."""
        node = items_of(self._bare)
        return Codec(self._blueprint, node, self.name) if node else None
