"""The JSON Schema of a state's plain form, for clients that do not have its class."""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from plait.graph.state.blueprint import Blueprint
from plait.graph.state.field import Field
from plait.graph.state.plain import to_plain
from plait.protocol.errors import InvalidValue
from plait.protocol.values import MAX_VALUE, check_value


class _Generator(GenerateJsonSchema):
    def bytes_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "format": "base64url"}

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        bounds: Any = {key: float(schema[key]) for key in ("gt", "ge", "lt", "le") if key in schema}
        return {**self.float_schema(bounds), "type": ["string", "number"], "format": "decimal"}

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        described = super().dict_schema(schema)
        if schema.get("keys_schema", {}).get("type") == "int":
            described["propertyNames"] = {"pattern": "^-?[0-9]+$"}
        return described

    def encode_default(self, dft: Any) -> Any:
        try:
            plain = to_plain(dft)
            check_value({"default": plain}, "the schema")
        except ValueError as error:
            raise PydanticSerializationError(str(error)) from error  # leaves the default out
        return plain

    def emit_warning(self, kind: Any, detail: str) -> None:
        """What cannot be described is left open here, and checked by the class itself."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def describe(blueprint: Blueprint, fields: Mapping[str, Field]) -> dict[str, Any]:
    root: Any = blueprint.root
    schema = _Generator(by_alias=False).generate(root)
    if "$ref" in schema:  # the state refers to itself
        schema = {**schema["$defs"][schema.pop("$ref").rpartition("/")[2]], **schema}
    properties = {name: dict(schema.get("properties", {}).get(name, {})) for name in fields}
    for name, field in fields.items():
        properties[name].pop("default", None)
        if field.has_constant_default:
            try:
                properties[name]["default"] = field.default(dict, MAX_VALUE)
            except InvalidValue:
                continue  # reported when a run needs this default
    required = [name for name, field in fields.items() if field.required]
    return {**schema, "properties": properties, "required": required, "additionalProperties": False}
