"""JSON Schemas in the forms that providers take. Replies are still checked against the original."""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Final

from plait.agents.replies import json_text

Json = dict[str, Any]
_UNIONS: Final = ("anyOf", "oneOf", "allOf")
_WRAPPER: Final = "value"
_KINDS: Final[dict[str, Any]] = {
    **dict.fromkeys(("properties", "$defs", "definitions"), dict),
    **dict.fromkeys((*_UNIONS, "prefixItems", "required"), list | tuple),
    "$ref": str,
}


def in_words(system: str | None, schema: Json) -> str:
    """A system prompt that asks for the shape, where the API cannot be told of it."""
    asked = f"Give your final answer as only JSON that fits this schema: {json.dumps(schema)}"
    return f"{system}\n\n{asked}" if system else asked


def parameters(schema: Json) -> Json:
    """A tool's schema as one object with properties: a union or `not` at the root is refused."""
    schema = _well_formed(deepcopy(schema))
    root = _flat(deepcopy(schema), schema, frozenset())
    if rules := {name: schema[name] for name in (*_UNIONS, "not", "enum") if name in schema}:
        also = f"The arguments must also fit: {json.dumps(rules)}"
        root["description"] = f"{root.get('description', '')} {also}".strip()
    root = {name: value for name, value in root.items() if name not in ("not", "enum")}
    return _with_items({"properties": {}} | root | {"type": "object"})


def is_wrapped(output: Json) -> bool:
    return _resolved(output, output).get("type") != "object"


def output_object(output: Json) -> Json:
    """An answer has to be an object, so any other type becomes the only field of one."""
    if not is_wrapped(output):
        return _with_items({"properties": {}} | deepcopy(_resolved(output, output)))
    inner = deepcopy(output)
    shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    fields = {"properties": {_WRAPPER: inner}, "required": [_WRAPPER]}
    return _with_items({"type": "object", **fields, "additionalProperties": False, **shared})


def unwrapped(text: str) -> str:
    try:
        found = json.loads(json_text(text))
    except (ValueError, RecursionError):
        return text
    wrapped = isinstance(found, dict) and found.keys() == {_WRAPPER}
    return json.dumps(found[_WRAPPER], ensure_ascii=False) if wrapped else text


def is_closed(schema: Json) -> bool:
    """Whether it has no mapping, tuple, untyped list or recursion, which Claude's grammar lacks."""

    def closed(node: Json, within: frozenset[str]) -> bool:
        if ref := node.get("$ref"):
            return ref not in within and closed(_target(ref, schema), within | {ref})
        mapping = node.get("additionalProperties") or "patternProperties" in node
        if mapping or "prefixItems" in node or not node:
            return False
        return all(closed(each, within) for each in _children(node))

    return closed(schema, frozenset())


def _children(node: Json) -> Iterator[Json]:
    found = [node.get("items"), node.get("additionalProperties")]
    found += (node.get("properties") or {}).values()
    found += [each for name in (*_UNIONS, "prefixItems") for each in node.get(name, ())]
    return (each for each in found if isinstance(each, dict))


def _well_formed(node: Json) -> Json:
    """Servers write null or [] for an empty part, and draft 3's `required: true`."""
    for name, kind in _KINDS.items():
        if name in node and not isinstance(node[name], kind):
            del node[name]
    for each in (*_children(node), *_definitions(node)):
        _well_formed(each)
    return node


def _definitions(node: Json) -> Iterator[Json]:
    found = [each for name in ("$defs", "definitions") for each in node.get(name, {}).values()]
    return (each for each in found if isinstance(each, dict))


def _with_items(node: Json) -> Json:
    """OpenAI refuses an array without `items`, which is how a tuple is written."""
    if node.get("type") == "array":
        node.setdefault("items", {})
    for each in (*_children(node), *_definitions(node)):
        _with_items(each)
    return node


def _target(ref: str, root: Json) -> Json:
    found: Any = root
    for name in ref.split("/")[1:]:
        found = found.get(name) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def _resolved(node: Json, root: Json) -> Json:
    if "$ref" not in node:
        return node
    return deepcopy(_target(node["$ref"], root)) | {k: v for k, v in node.items() if k != "$ref"}


def _flat(node: Any, root: Json, within: frozenset[str | None]) -> Json:
    if not isinstance(node, dict) or node.get("$ref", "") in within:
        return {}
    within, flat = within | {node.get("$ref")}, _resolved(node, root)
    for union in _UNIONS:
        if not (parts := [_flat(each, root, within) for each in flat.pop(union, ())]):
            continue
        kinds: dict[str, list[Any]] = {}
        for part in (flat, *parts):
            for name, kind in part.get("properties", {}).items():
                if kind not in kinds.setdefault(name, []):
                    kinds[name].append(kind)
        flat["properties"] = {n: k[0] if len(k) == 1 else {"anyOf": k} for n, k in kinds.items()}
        needs = [set(part.get("required", ())) for part in parts]
        needed = set.union(*needs) if union == "allOf" else set.intersection(*needs)
        flat["required"] = sorted(needed.union(flat.get("required", ())))
        flat.pop("additionalProperties", None)
        flat.pop("discriminator", None)
    return flat
