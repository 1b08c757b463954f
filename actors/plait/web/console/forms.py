"""A form made from an answer's JSON Schema, and the answer read back from it.

This only turns text into values. Whether they fit is checked where every signal is.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from plait.protocol.errors import InvalidValue

Schema = dict[str, Any]
Kind = Literal["choice", "integer", "number", "text", "json"]
_KINDS: Final[dict[str, Kind]] = {"integer": "integer", "number": "number", "string": "text"}
_TYPES: Final = {bool: "boolean", int: "number", float: "number", str: "string"}


@dataclass(frozen=True)
class FormField:
    name: str  # in the form
    key: str  # in the answer
    label: str
    kind: Kind
    required: bool
    nullable: bool
    initial: str
    schema: Schema
    choices: dict[str, str]  # JSON, and how it reads

    def read(self, text: str) -> Any:
        if self.kind == "text":
            return None if self.nullable and not text else text
        if text.strip():
            return read_json(text, self.label, number=self.kind in ("integer", "number"))
        if self.nullable:
            return None
        raise InvalidValue(f"{self.label} is empty. Fill it in.")


@dataclass(frozen=True)
class Form:
    kind: Literal["boolean", "verdict", "object", "value"]
    fields: list[FormField] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)  # those that a verdict is about

    def read(self, sent: Mapping[str, str]) -> Any:
        texts = [(each, sent.get(each.name, each.initial)) for each in self.fields]
        if self.kind == "value":
            return texts[0][0].read(texts[0][1])
        if self.kind == "object":
            return {
                each.key: each.read(text)
                for each, text in texts
                if text
                or each.required
                or (each.initial and (each.nullable or each.kind == "text"))
            }
        if sent.get("approve") not in ("true", "false"):
            raise InvalidValue("Choose Approve or Reject.")
        approve, more = sent["approve"] == "true", dict[str, Any]()
        if self.kind == "verdict" and sent.get("reason", "").strip():
            more["reason"] = sent["reason"].strip()
        edits = {e.key: e.read(text) for e, text in texts if approve and text != e.initial}
        if self.arguments | edits != self.arguments:
            more["arguments"] = self.arguments | edits
        return {"approve": approve, **more} if more else approve


def form_for(schema: Schema, question: Any) -> Form:
    definitions = schema.get("$defs", {})
    options = [each for each in _options(schema, definitions) if each.get("type") != "null"]
    # A chat's message may also have files, but here it is typed.
    if len(options) == 2 and options[1].get("properties", {}).keys() == {"text", "files"}:
        options = options[:1] if options[0].get("type") == "string" else options
    types = [each.get("type") for each in options]
    if types == ["boolean"] and "const" not in options[0]:
        return Form("boolean")
    if "boolean" in types and any(
        each.get("properties", {}).keys() == {"approve", "reason", "arguments"} for each in options
    ):
        given = question.get("arguments") if isinstance(question, dict) else None
        arguments = given if isinstance(given, dict) else {}
        fields = [
            _field(n, key, {"type": _TYPES.get(type(value)), "default": value}, {}, False)
            for n, (key, value) in enumerate(arguments.items())
        ]
        return Form("verdict", fields, arguments)
    if types == ["object"] and options[0].get("properties"):
        required = options[0].get("required", ())
        fields = [
            _field(n, key, part, definitions, key in required)
            for n, (key, part) in enumerate(options[0]["properties"].items())
        ]
        return Form("object", fields)
    if not schema:  # the answer is only logged
        return Form("value", [_field(0, "Answer", {"default": True}, {}, True)])
    # The field's default and its null are what the state holds until there is an answer.
    return Form("value", [_field(0, "Answer", {"anyOf": options}, definitions, True)])


def read_json(text: str, what: str, *, number: bool = False) -> Any:
    def finite(digits: str) -> float:
        if not math.isfinite(value := float(digits)):
            raise ValueError("a number is not finite")
        return value

    try:
        if number:  # a browser allows "007" and ".5"
            return int(text) if text.strip().lstrip("-").isdecimal() else finite(text)
        return json.loads(text, parse_float=finite, parse_constant=finite)
    except (ValueError, RecursionError) as error:
        if number:
            raise InvalidValue(f"{what} must be a number, such as 12 or 0.5.") from None
        raise InvalidValue(f'{what} is not JSON ({error}). Put text in "quotes".') from None


def _options(schema: Any, definitions: Schema, depth: int = 0) -> list[Schema]:
    """The members of a union, with references followed."""
    if not isinstance(schema, dict) or depth > 8:
        return [{}]
    if "$ref" in schema:
        parts = [definitions.get(schema["$ref"].removeprefix("#/$defs/"))]
    elif not (parts := schema.get("anyOf") or schema.get("oneOf") or []):
        return [schema]
    return [each for part in parts for each in _options(part, definitions, depth + 1)]


def _field(number: int, key: str, schema: Schema, definitions: Schema, required: bool) -> FormField:
    every = _options(schema, definitions)
    options = [each for each in every if each.get("type") != "null"]
    only = options[0] if len(options) == 1 else {}
    values = [only["const"]] if "const" in only else only.get("enum")
    if values is None and only.get("type") == "boolean":
        values = [True, False]
    kind = "choice" if values else _KINDS.get(str(only.get("type")), "json")
    default = schema.get("default")
    if default is None:
        initial = ""
    elif kind == "text":  # as a browser sends it back
        initial = str(default).replace("\r\n", "\n").replace("\r", "\n")
    else:
        initial = json.dumps(default, ensure_ascii=False)
    choices = {
        json.dumps(each, ensure_ascii=False): ("No", "Yes")[each]
        if type(each) is bool
        else f"{each}"
        for each in values or ()
    }
    nullable, label = len(options) < len(every), schema.get("title", key)
    return FormField(
        f"f{number}", key, label, kind, required, nullable, initial, only | schema, choices
    )
