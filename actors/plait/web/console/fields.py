"""The fields that a JSON Schema calls for, and the text with which each starts."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from typing import Any, Final, Literal

from plait.protocol.files import is_file, is_file_schema
from plait.web.console.values import phrase, text_of

Schema = dict[str, Any]
_Single = Literal["choice", "integer", "number", "decimal", "text", "date", "time", "date-time"]
Kind = Literal[
    _Single,
    "lines",  # a list of those, one on each line
    "choices",  # a list of choices, to tick
    "group",  # a model
    "rows",  # a list of models
    "fixed",  # a file, which cannot be typed
    "json",
]
ABSENT: Final[Any] = object()
NUMBER: Final = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_KINDS: Final[dict[str, Kind]] = {"integer": "integer", "number": "number", "string": "text"}
_TYPES: Final = {bool: "boolean", int: "number", float: "number", str: "string"}
_PICKED: Final[dict[str, Any]] = {"date": date, "time": time, "date-time": datetime}
_ON_A_LINE: Final = ("integer", "number", "decimal", "text", "date", "time")
_DEEPEST: Final = 3
_MOST: Final = 100  # parts of one field; a form can send only so many, so more are typed as JSON


@dataclass(frozen=True)
class Field:
    name: str  # in the form
    key: str  # in the answer
    label: str
    kind: Kind
    schema: Schema
    required: bool = False  # the answer must have its key
    nullable: bool = False
    value: Any = ABSENT  # what it stands for until it is changed
    initial: str = ""
    zone: str = "Z"  # of a date and time
    choices: dict[str, str] = field(default_factory=dict)  # JSON, and how it reads
    parts: list["Field"] = field(default_factory=list)
    item: Callable[[str], "Field"] | None = None  # makes an empty item of a list, given its name

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts) or 1

    @property
    def needed(self) -> bool:
        """Whether it is refused when it is empty."""
        if self.nullable or not (self.required or self.value is not ABSENT):
            return False
        if self.kind in ("lines", "choices", "rows"):
            return bool(self.schema.get("minItems"))
        if self.kind == "text" and self.value is not ABSENT:
            return bool(self.schema.get("minLength"))
        return True

    @property
    def fallback(self) -> str:
        """What it comes to when it is left empty, if the form does not already show that."""
        default = self.schema.get("default")
        return phrase(default) if self.value is ABSENT and default not in (None, "", []) else ""

    def text(self, sent: Mapping[str, str]) -> str:
        if self.kind == "choices" and self.name in sent:
            ticked = (n for n, _ in enumerate(self.choices) if f"{self.name}.{n}" in sent)
            return "\n".join(map([*self.choices].__getitem__, ticked))
        return sent.get(self.name, self.initial)

    def zone_in(self, sent: Mapping[str, str]) -> str:
        return sent.get(f"{self.name}z", self.zone)

    def is_empty(self, sent: Mapping[str, str]) -> bool:
        if self.kind in ("group", "rows"):
            return all(part.is_empty(sent) for part in self.inner(sent))
        return not (self.text(sent) if self.kind == "text" else self.text(sent).strip())

    def is_untouched(self, sent: Mapping[str, str]) -> bool:
        if self.kind in ("group", "rows"):
            return all(part.is_untouched(sent) for part in self.inner(sent))
        moved = self.initial and self.zone_in(sent) != self.zone
        return self.kind == "fixed" or (self.text(sent) == self.initial and not moved)

    def is_left_out(self, sent: Mapping[str, str]) -> bool:
        """Of a row: it is empty, and did not come so."""
        return self.is_empty(sent) and (self.value is ABSENT or not self.is_untouched(sent))

    def inner(self, sent: Mapping[str, str]) -> list["Field"]:
        """Its parts, with any rows that were added."""
        if self.item is None:
            return self.parts
        row = re.compile(re.escape(self.name) + r"\.(\d{1,4})\.", re.ASCII)
        numbers = {int(found[1]) for name in sent if (found := row.match(name))}
        added = sorted(number for number in numbers if number >= len(self.parts))
        return [*self.parts, *(self.item(f"{self.name}.{number}") for number in added)]


@dataclass(frozen=True)
class Builder:
    definitions: Schema
    of_a_tool: bool = False  # whose schema has a Decimal as "a number or text"

    def options(self, schema: Any, depth: int = 0) -> list[Schema]:
        """The members of a union, with references followed."""
        if not isinstance(schema, dict) or depth > 8:
            return [{}]
        if "$ref" in schema:
            parts = [self.definitions.get(str(schema["$ref"]).removeprefix("#/$defs/"))]
        elif isinstance(schema.get("type"), list) and schema.get("format") != "decimal":
            return [schema | {"type": each} for each in schema["type"]]
        elif not (parts := schema.get("anyOf") or schema.get("oneOf") or []):
            return [schema]
        return [each for part in parts for each in self.options(part, depth + 1)]

    def field(
        self, name: str, key: str, schema: Any, value: Any = ABSENT, required: bool = False
    ) -> Field:
        schema = schema if isinstance(schema, dict) else {}
        every = self.options(schema or _schema_like(value))
        options = [each for each in every if each.get("type") != "null"]
        said = {k: schema[k] for k in ("description", "default") if k in schema}
        only = self._only(options, value) | said | {"$defs": self.definitions}
        label = key if self.of_a_tool else schema.get("title", key.replace("_", " ").capitalize())
        nullable = len(options) < len(every) or value is None
        plain = Field(name, key, label, "json", only, required, nullable, value)
        if is_file(value):
            return replace(plain, kind="fixed", initial=str(value["name"]))
        made = self._compound(plain) or _simple(plain)
        made = made if made and made.size <= _MOST else None
        return made or replace(plain, initial="" if value in (ABSENT, None) else _json(value))

    def members(self, prefix: str, schema: Schema, given: Any, *, filled: bool) -> list[Field]:
        """A model's fields. If `filled`, they start with their defaults."""
        fields = []
        for number, (key, part) in enumerate(schema["properties"].items()):
            default = part.get("default", ABSENT) if filled and isinstance(part, dict) else ABSENT
            value = given.get(key, ABSENT) if isinstance(given, dict) else default
            required = key in schema.get("required", ())
            fields.append(self.field(f"{prefix}{number}", key, part, value, required))
        return fields

    def _only(self, options: list[Schema], value: Any) -> Schema:
        if len(options) == 1:
            return options[0]
        by_type = {str(each.get("type")): each for each in options}
        is_number = value in (ABSENT, None) or NUMBER.fullmatch(text_of(value))
        if self.of_a_tool and by_type.keys() == {"number", "string"} and is_number:
            return by_type["number"] | {"type": ["string", "number"], "format": "decimal"}
        return {"anyOf": options} if options else {}

    def _compound(self, plain: Field) -> Field | None:
        schema, name, value = plain.schema, plain.name, plain.value
        given = None if value is ABSENT else value
        if name.count(".") >= _DEEPEST or (isinstance(given, list) and len(given) > _MOST):
            return None
        if is_model(schema) and isinstance(given, dict | None):
            filled = plain.required and not plain.nullable
            parts = self.members(f"{name}.", schema, given, filled=filled)
            return replace(plain, kind="group", parts=parts)
        if schema.get("type") != "array" or not isinstance(given, list | None):
            return None

        def item(name: str, value: Any = ABSENT) -> Field:
            return self.field(name, "", schema.get("items") or _item_like(given), value)

        blank = item(f"{name}.0")
        parts = [item(f"{name}.{number}", each) for number, each in enumerate(given or ())]
        if parts and all(part.kind == "fixed" for part in parts):
            return replace(plain, kind="fixed", initial=", ".join(part.initial for part in parts))
        if any(part.kind != blank.kind or part.value is None for part in parts):
            return None
        texts = [part.initial for part in parts]
        if blank.kind == "group":
            return replace(plain, kind="rows", parts=parts, item=item)
        if blank.kind == "choice" and len({*texts}) == len(texts):
            initial = "\n".join(each for each in blank.choices if each in texts)
            return replace(plain, kind="choices", choices=blank.choices, initial=initial, item=item)
        if blank.kind in _ON_A_LINE and all([text.strip()] == text.split("\n") for text in texts):
            lines = replace(plain, kind="lines", initial="\n".join(texts), item=item)
            return lines if all(texts) else None
        return None


def is_model(schema: Schema) -> bool:
    has_fields = schema.get("type") == "object" and bool(schema.get("properties"))
    return has_fields and not is_file_schema(schema)


def _simple(plain: Field) -> Field | None:
    """None if no plain control can show its value exactly."""
    schema, value = plain.schema, plain.value
    empty = value is ABSENT or value is None
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values := values or ([True, False] if schema.get("type") == "boolean" else None):
        choices = {_json(each): text_of(each) for each in values if each is not None}
        made = replace(plain, kind="choice", choices=choices, initial="" if empty else _json(value))
        return made if empty or made.initial in choices else None
    format = schema.get("format")
    kind = "decimal" if format == "decimal" else _KINDS.get(str(schema.get("type")))
    if kind == "text" and format in _PICKED and (picker := _picker(plain, format, empty)):
        return picker
    text = "" if empty else text_of(value).replace("\r\n", "\n").replace("\r", "\n")
    if kind is None or not text.replace("\n", "").replace("\t", "").isprintable():
        return None
    return replace(plain, kind=kind, initial=text)


def _picker(plain: Field, kind: Any, empty: bool) -> Field | None:
    if empty:
        return replace(plain, kind=kind)
    try:
        when = _PICKED[kind].fromisoformat(plain.value)
    except (ValueError, TypeError):
        return None
    if kind == "date":
        return replace(plain, kind=kind, initial=when.isoformat())
    if when.microsecond or (kind == "time" and when.tzinfo):
        return None
    precision = "seconds" if when.second else "minutes"
    text = when.replace(tzinfo=None).isoformat(timespec=precision)
    zone = when.isoformat(timespec=precision).removeprefix(text).replace("+00:00", "Z")
    return replace(plain, kind=kind, initial=text, zone=zone)


def _schema_like(value: Any) -> Schema:
    """Where there is no schema, a value keeps its type."""
    if isinstance(value, dict) and value:
        return {"type": "object", "properties": {key: {} for key in value}}
    if isinstance(value, list):
        return {"type": "array"}
    if isinstance(value, int) and abs(value) > 2**53:  # which no float would hold
        return {"type": "integer"}
    return {"type": _TYPES[type(value)]} if type(value) in _TYPES else {}


def _item_like(given: list[Any] | None) -> Schema:
    if given and isinstance(given[0], dict) and given[0]:
        properties = {key: _schema_like(each) for key, each in given[0].items()}
        return {"type": "object", "properties": properties}
    return _schema_like(given[0]) if given else {}


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)
