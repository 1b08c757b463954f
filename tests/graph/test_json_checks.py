from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr

from plait.graph.json_checks import field_schema, field_value, first_state
from plait.graph.reducers import append
from plait.graph.schema import StateSchema
from plait.protocol.errors import InvalidValue


class Price(BaseModel):
    amount: Decimal = Field(ge=Decimal("0.01"))


class Line(BaseModel):
    price: Price


class Order(BaseModel):
    ticket: str = Field(pattern=r"^\p{L}", max_length=10)
    lines: Annotated[list[Line], append] = Field(default_factory=list)
    total: Decimal | None = None
    approved: bool | None = None
    due: date | None = None
    at: datetime | None = None
    id: UUID | None = None
    size: Literal["S", "M"] = "S"
    stock: dict[int, int] = {}


SCHEMA = StateSchema(Order).json_schema()


def test_a_client_starts_from_the_same_state_as_the_class():
    input = {"ticket": "T-1", "total": 12.5, "lines": [Line(price=Price(amount="0.01"))]}
    assert first_state(SCHEMA, input) == StateSchema(Order).first(input)


@pytest.mark.parametrize(
    ("input", "message"),
    [(None, "required field 'ticket'"), ({"tiket": "a"}, "did you mean 'ticket'"), ([], "dict")],
)
def test_bad_input(input, message):
    with pytest.raises(InvalidValue, match=message):
        first_state(SCHEMA, input)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("approved", "yes", "expected boolean or null; got 'yes'"),
        ("due", "2030-02-30", "expected a date such as"),
        ("at", "noon", "expected a date and time"),
        ("id", "7", "expected a UUID"),
        ("total", "1,5", "expected a decimal"),
        ("total", float("nan"), "nan"),
        ("size", "XL", "not one of"),
        ("stock", {"a": 1}, "does not match"),
        ("lines", [{"price": {"amount": "0"}}], r"'lines\[0\].price.amount'.* minimum"),
        ("lines", [{}], "'price' is a required"),
        ("ticket", "x" * 100_000, "too long"),
        ("ticket", SecretStr("hunter2"), "cannot be stored"),
        ("ticket", object(), "object"),
        ("aproved", True, "did you mean 'approved'"),
    ],
    ids=range(14),
)
def test_bad_values_get_a_short_message(field, value, message):
    with pytest.raises(InvalidValue, match=message) as refusal:
        field_value(SCHEMA, field, value)
    assert len(str(refusal.value)) < 200


def test_a_field_schema_has_just_the_definitions_that_it_needs():
    assert field_schema(SCHEMA, "lines")["$defs"].keys() == {"Line", "Price"}
    assert "$defs" not in field_schema(SCHEMA, "ticket")


def test_a_reference_outside_the_schema_is_not_followed(tmp_path):
    outside = tmp_path / "anything.json"
    outside.write_text("{}")
    with pytest.raises(InvalidValue, match="not part of it"):
        field_value({"properties": {"x": {"$ref": outside.as_uri()}}}, "x", 1)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ({"type": "array", "prefixItems": [False]}, ["x"]),
        ({"type": "object", "properties": {"a": False}}, {"a": "x"}),
        ({"anyOf": [False, {"type": "integer"}]}, "x"),
    ],
)
def test_text_is_refused_where_the_schema_is_false(field, value):
    with pytest.raises(InvalidValue, match="does not allow 'x'"):
        field_value({"properties": {"f": field}}, "f", value)


@pytest.mark.parametrize("option", [True, False])
def test_a_number_is_kept_where_an_option_is_a_boolean_schema(option):
    assert field_value({"properties": {"f": {"anyOf": [option, {"type": "integer"}]}}}, "f", 1) == 1
