"""A value of a schema's form, for a command that is offered to be edited and typed."""

from typing import Any, Final, NamedTuple

from plait.audit.wording import value_text
from plait.protocol.files import is_file_schema

_PATH: Final = "PATH"  # stands for a file
_DEEPEST: Final = 8  # a schema may refer to itself


class Example(NamedTuple):
    json: str
    options: list[str]  # that must be typed with it


def example_of(whole: dict[str, Any]) -> Example:
    has_file = False

    def sample(schema: Any, depth: int) -> Any:
        nonlocal has_file
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return None
        if "$ref" in schema:
            return sample(whole.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), depth + 1)
        if is_file_schema(schema):
            has_file = True
            return _PATH
        if "const" in schema or "enum" in schema:
            return schema["enum"][0] if "enum" in schema else schema["const"]
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return sample(choices[0], depth + 1)
        match schema.get("type"):
            case "integer" | "number":
                return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            case "string":
                form = schema.get("format", "text")
                return "1.00" if form == "decimal" else form
            case "array":
                return [sample(schema.get("items", {}), depth + 1)]
            case "object":
                required = schema.get("required", ())
                return {name: sample(schema["properties"][name], depth + 1) for name in required}
        return True

    json = value_text(sample(whole, 0), None)
    return Example(json, ["--file", _PATH] if has_file else [])
