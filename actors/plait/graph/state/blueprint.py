"""Takes apart the core schema that pydantic builds for a state, to use its fields singly."""

from collections.abc import Callable
from typing import Any

from pydantic_core import core_schema

from plait.graph.state.plain import in_order

Node = dict[str, Any]

_STORAGE = {"ser_json_bytes": "base64", "val_json_bytes": "base64", "ser_json_inf_nan": "constants"}
_EXTRA = "extra_fields_behavior"
_CLASSES = ("model", "dataclass", "typed-dict")
_WRAPPERS = ("function-before", "function-after", "function-wrap")
_BOUNDS = {"min_length", "max_length", "gt", "ge", "lt", "le", "multiple_of"}
_BOUNDS |= {"max_digits", "decimal_places"}
_CHILDREN = {"schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "steps"}
_CHILDREN |= {"lax_schema", "strict_schema", "json_schema", "python_schema", "arguments_schema"}
_CHILDREN |= {"choices", "fields", "definitions"}


class Blueprint:
    """A state's core schema, adjusted for storage at every depth."""

    def __init__(self, schema: Any) -> None:
        self.root: Node = _rewrite(schema, _for_storage)
        self._definitions = {node["ref"]: node for node in self.root.get("definitions", ())}
        self.config: Node = dict(_STORAGE)
        self.has_hooks = False
        """Whether the user's code looks at the state as a whole."""
        node = self.root
        while "fields" not in (node := self.resolve(node)) or node["type"] == "dataclass":
            hook = node.get("post_init") and not _only_private_attributes(node["cls"])
            self.has_hooks |= bool(node["type"] in _WRAPPERS or hook or node.get("custom_init"))
            self.config = node.get("config") or self.config
            node = node["schema"]
        self.config = node.get("config") or self.config
        fields = node["fields"]
        if isinstance(fields, list):  # a dataclass derives the fields that __init__ does not take
            fields = {f["name"]: f for f in fields if f.get("init") is not False}
        self.fields: dict[str, Node] = fields

    def resolve(self, node: Node) -> Node:
        return self._definitions[node["schema_ref"]] if node["type"] == "definition-ref" else node

    def complete(self, node: Node) -> Any:
        """`node` with the definitions that it may refer to."""
        node = {key: value for key, value in node.items() if key != "ref"}
        return {"type": "definitions", "schema": node, "definitions": [*self._definitions.values()]}

    def bare(self, node: Node) -> tuple[Node, bool]:
        """The type under a field's own bounds and validators, and whether it had any."""
        guarded = False
        while True:
            node = self.resolve(node)
            if node["type"] in ("default", "nullable"):
                node = node["schema"]
            elif node["type"] in _WRAPPERS:
                node, guarded = node["schema"], True
            elif node["type"] == "json-or-python":
                node = node["json_schema"]
            elif node["type"] == "lax-or-strict":
                node = node["lax_schema"]
            else:
                kept = {key: value for key, value in node.items() if key not in _BOUNDS}
                return kept, guarded or len(kept) < len(node)


def is_native(node: Node) -> bool:
    """Whether only JSON's own types can be found here, with no code of the user's to run."""
    if node["type"] in ("str", "int", "float", "bool", "none"):
        return True
    if node["type"] in ("nullable", "default"):
        parts = [node["schema"]]
    elif node["type"] == "list":
        parts = [node.get("items_schema")]
    elif node["type"] == "dict" and node.get("keys_schema", {}).get("type") == "str":
        parts = [node.get("values_schema")]
    elif node["type"] in ("typed-dict", "model-fields"):
        if "allow" in (node.get("extra_behavior"), node.get("config", {}).get(_EXTRA)):
            return False
        parts = [field["schema"] for field in node["fields"].values()]
    elif node["type"] == "model" and not (node.get("post_init") or node.get("custom_init")):
        parts = [node["schema"] if node.get("config", {}).get(_EXTRA) != "allow" else None]
    else:
        return False
    return all(part is not None and is_native(part) for part in parts)


def alone(field: Node) -> tuple[Node, bool]:
    """A field's schema without what needs the rest of the state, and whether a validator did."""
    dropped = False

    def detach(node: Node) -> Node:
        nonlocal dropped
        if node.get("serialization", {}).get("is_field_serializer"):
            del node["serialization"]
        if node["type"] in _WRAPPERS and node["function"]["type"] == "with-info":
            dropped = True
            return dict(node["schema"])
        return dict(node["schema"]) if node["type"] == "default" else node

    return _rewrite(field, detach, stop=_CLASSES), dropped


def items_of(bare: Node) -> Node | None:
    """The schema of a list of the same items, if `bare` is a collection of like items."""
    items = bare.get("items_schema", {"type": "any"})
    if bare["type"] == "tuple" and bare.get("variadic_item_index") == 0 and len(items) == 1:
        items = items[0]
    elif bare["type"] not in ("list", "deque", "set", "frozenset"):
        return None
    return {"type": "list", "items_schema": items, "strict": False}


def operand_of(bare: Node) -> tuple[str | None, Node]:
    """The reducer that fits a type, and the schema of its updates."""
    kind = bare["type"]
    if kind not in ("set", "frozenset") and (items := items_of(bare)):
        return "append", items
    if kind in ("dict", "ordered-dict", "counter", "default-dict"):
        return "merge", bare
    if kind == "typed-dict":
        fields = {name: {**field, "required": False} for name, field in bare["fields"].items()}
        return "merge", {**bare, "fields": fields}
    choices = (
        [c[0] if isinstance(c, tuple) else c for c in bare["choices"]] if kind == "union" else []
    )
    if kind == "decimal" or all(node["type"] in ("int", "float") for node in choices or [bare]):
        return "add", bare
    return None, bare


def _only_private_attributes(cls: type) -> bool:
    return (
        getattr(getattr(cls, "model_post_init", None), "__name__", "") == "init_private_attributes"
    )


def _for_storage(node: Node) -> Node:
    if node["type"] in _CLASSES:
        node["config"] = {**node.get("config", {}), **_STORAGE}
    elif node["type"] in ("set", "frozenset") and "serialization" not in node:
        # A set's order differs between processes, and equal values must be stored alike.
        node["serialization"] = core_schema.wrap_serializer_function_ser_schema(
            lambda value, dump: in_order(dump(value)), when_used="json"
        )
    return node


def _rewrite(node: Any, change: Callable[[Node], Node], stop: tuple[str, ...] = ()) -> Any:
    """A copy of a schema with `change` applied from the leaves up."""
    if isinstance(node, list | tuple):
        return type(node)(_rewrite(item, change, stop) for item in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):  # fields by name, or choices by tag
        return {key: _rewrite(item, change, stop) for key, item in node.items()}
    children = () if node["type"] in stop else _CHILDREN
    return change({k: _rewrite(v, change, stop) if k in children else v for k, v in node.items()})
