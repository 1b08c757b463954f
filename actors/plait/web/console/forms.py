"""A form made from an answer's JSON Schema, and the answer read back from it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from plait.protocol.errors import InvalidValue
from plait.web.console.fields import Builder, Field, Schema, is_model
from plait.web.console.reading import Reader
from plait.web.console.replies import Outcome

_PLACE: Final = re.compile(r"(?:^|: |; )field '([^']*)': ")
_NOISE: Final = re.compile(r"^the (stored state|value):? ?|Value error, | \(got .*\)$", re.DOTALL)


class Unfit(InvalidValue):
    """A refusal, with what is to be shown beside each field."""

    def __init__(self, errors: dict[str, str], message: str = "") -> None:
        marked = "the marked field" if len(errors) == 1 else f"the {len(errors)} marked fields"
        super().__init__(f"{message} Correct {marked}.".strip() if errors else message)
        self.outcome = Outcome("refused", str(self), errors=errors)


@dataclass(frozen=True)
class Form:
    kind: Literal["boolean", "verdict", "object", "value"]
    fields: list[Field] = field(default_factory=list)

    def read(self, sent: Mapping[str, str]) -> Any:
        """Raises `Unfit`."""
        reader = Reader(sent)
        if self.kind == "value":
            answer = reader.value(self.fields[0])
        elif self.kind == "object":
            answer = reader.members(self.fields)
        else:
            answer = self._verdict(reader, sent)
        if reader.errors:
            raise Unfit(reader.errors, "Nothing was recorded.")
        return answer

    def _verdict(self, reader: Reader, sent: Mapping[str, str]) -> Any:
        if sent.get("approve") not in ("true", "false"):
            raise Unfit({}, "Choose Approve or Reject.")
        approve, more = sent["approve"] == "true", dict[str, Any]()
        if self.kind == "verdict" and sent.get("reason", "").strip():
            more["reason"] = sent["reason"].strip()
        given = {each.key: each.value for each in self.fields}
        if approve and (edited := reader.members(self.fields)) != given:
            more["arguments"] = edited
        return {"approve": approve, **more} if more else approve

    def explain(self, refused: Outcome) -> Outcome:
        """What a validator has said, beside the fields that it names."""
        first, *named = _PLACE.split(refused.problem)
        errors: dict[str, str] = {}
        general = [in_words(first)]
        for path, said in zip(named[::2], named[1::2], strict=True):
            if found := self._at(re.findall(r"[^.\[\]]+", path)[1:]):
                errors[found.name] = f"{errors.get(found.name, '')} {in_words(said)}".strip()
            else:
                general.append(in_words(said))
        return Unfit(errors, " ".join(filter(None, [refused.message, *general]))).outcome

    def _at(self, path: list[str]) -> Field | None:
        found = self.fields[0] if self.kind == "value" else None
        fields = self.fields if self.kind == "object" else []
        for key in path:  # which may also name a member of a union
            if inner := next((each for each in fields if each.key == key), None):
                found, fields = inner, inner.parts if inner.kind == "group" else []
        return found


def in_words(problem: str) -> str:
    """A validator's message, without what only a programmer needs."""
    first, *named = _PLACE.split(problem)
    parts = [_NOISE.sub("", first).strip()]
    for path, said in zip(named[::2], named[1::2], strict=True):
        inner = path.partition(".")[2]
        parts.append(f"{inner}: {_NOISE.sub('', said)}" if inner else _NOISE.sub("", said))
    text = "; ".join(filter(None, parts))
    return text if not text or text[-1] in ".!?" else f"{text}."


def form_for(
    schema: Schema, question: Any = None, parameters: Schema | None = None, label: str = "Answer"
) -> Form:
    """`parameters` is the schema of the tool that an approval is about, if the log has it."""
    builder = Builder(schema.get("$defs", {}))
    options = [each for each in builder.options(schema) if each.get("type") != "null"]
    types = [each.get("type") for each in options]
    if types == ["boolean"] and "const" not in options[0]:
        return Form("boolean")
    if "boolean" in types and any(
        each.get("properties", {}).keys() == {"approve", "reason", "arguments"} for each in options
    ):
        parameters = parameters or json.loads(schema.get("x-parameters", "{}"))  # an adopted tool's
        return Form("verdict", _arguments(question, parameters))
    if len(options) == 1 and is_model(options[0]):
        return Form("object", builder.members("f", options[0], None, filled=True))
    if not schema:  # the answer is only logged
        return Form("value", [builder.field("f0", label, {"anyOf": [{}]}, True)])
    # The field's default and its null are what the state holds until there is an answer.
    return Form("value", [builder.field("f0", label, {"anyOf": options}, required=True)])


def _arguments(question: Any, parameters: Schema) -> list[Field]:
    given = question.get("arguments") if isinstance(question, dict) else None
    builder = Builder(parameters.get("$defs", {}), of_a_tool=True)
    known = parameters.get("properties", {})
    return [
        builder.field(f"f{number}", key, known.get(key), value)
        for number, (key, value) in enumerate(given.items() if isinstance(given, dict) else ())
    ]
