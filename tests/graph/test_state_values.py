"""Values come back equal and with their declared types, or are refused when written."""

import dataclasses
import enum
import json
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field, create_model

from plait.graph.json_checks import field_value
from plait.graph.schema import StateSchema
from plait.protocol.errors import InvalidValue
from plait.protocol.values import pack, unpack

T = TypeVar("T")


class Colour(enum.Enum):
    RED = 1


class Line(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    unit_price: Decimal = Field(alias="unitPrice")
    scan: bytes = b"\xff"
    tags: set[str] = set()
    on: date = date(2030, 1, 1)

    @computed_field
    def double(self) -> Decimal:
        return 2 * self.unit_price


class Cat(BaseModel):
    type: Literal["cat"] = "cat"


class Dog(BaseModel):
    type: Literal["dog"] = "dog"
    schema_: bytes = b"\xfe"


class Lion(Cat):
    mane: bool = True


class Tree(TypedDict):
    on: date
    children: "NotRequired[list[Tree]]"


class Box(TypedDict, Generic[T]):
    item: T


@dataclasses.dataclass(eq=False)
class Parcel:
    tree: Tree
    raw: bytes


class Point(NamedTuple):
    x: int
    on: date


class Repeating(tzinfo):
    def utcoffset(self, moment):
        return timedelta(hours=2 - moment.fold)


DAY = date(2030, 1, 31)
LINE = Line(unitPrice=Decimal("1.10"), scan=b"\x80\xff", tags={"b", "c", "a"})
CASES = [
    (Line, LINE),
    (dict[int, list[Line]], {1: [LINE]}),
    (Decimal, Decimal("0.10")),
    (int | Decimal, Decimal(1)),
    (int | str, "1"),
    (set[int] | str, "text"),
    (frozenset[tuple[int, str]], frozenset({(2, "a"), (1, "b")})),
    (datetime, datetime(2030, 1, 1, 1, 2, 3, 4, UTC)),
    (datetime, datetime(2030, 1, 1)),
    (time, time(9, 30)),
    (timedelta, timedelta(days=-400, microseconds=1)),
    (dict[UUID, Colour], {UUID(int=5): Colour.RED}),
    (dict[date, bytes], {DAY: b"\xff"}),
    (tuple[int, date], (1, DAY)),
    (Point, Point(1, DAY)),
    (Path, Path("a/b")),
    (deque[date], deque([DAY])),
    (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    (defaultdict[str, list[int]], defaultdict(list, a=[1])),
    (Sequence[date], [DAY]),
    (Cat | Dog, Dog()),
    (list[Annotated[Cat | Dog, Field(discriminator="type")]], [Dog(), Cat()]),
    (Tree, {"on": DAY, "children": [{"on": DAY}]}),
    (Box[date], {"item": DAY}),
    (int, 2**200),
    (Any, {"a": [1, 1.0, None, True, "\0"]}),
]


def holding(hint):
    return StateSchema(dataclasses.make_dataclass("Holder", [("value", hint)]))


def stored(schema, value):
    [[_, _, plain]] = schema.patch({"value": value}, {})
    return unpack(pack(plain))


@pytest.mark.parametrize(("hint", "value"), CASES, ids=range(len(CASES)))
def test_round_trip(hint, value):
    schema = holding(hint)
    plain = json.loads(json.dumps(stored(schema, value), allow_nan=False))
    back = schema.load({"value": plain}).value
    assert back == value
    assert type(back) is type(value)
    assert schema.load({"value": stored(schema, plain)}).value == value, "plain input is taken too"
    assert field_value(schema.json_schema(), "value", value) == plain, "clients store the same"


class Order(BaseModel):
    price: Decimal
    raw: bytes
    seen: set[int]
    at: datetime
    wait: timedelta
    by_number: dict[int, tuple[UUID, float]]
    text: str | None


ORDERS = holding(Order)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    st.builds(
        Order,
        price=st.decimals(allow_nan=False, allow_infinity=False),
        wait=st.timedeltas(timedelta(days=-99_999), timedelta(days=99_999)),
        by_number=st.dictionaries(st.integers(), st.tuples(st.uuids(), st.floats(-1e308, 1e308))),
    )
)
def test_generated_values_round_trip(order):
    assert ORDERS.load({"value": stored(ORDERS, order)}).value == order


def test_the_plain_form():
    assert stored(holding(Line), LINE) == {
        "unit_price": "1.10",
        "scan": "gP8=",
        "tags": ["a", "b", "c"],
        "on": "2030-01-01",
    }


def test_values_that_do_not_compare_equal_to_their_copies_are_still_stored():
    schema = holding(Parcel)
    back = schema.load({"value": stored(schema, Parcel({"on": DAY}, b"\xff"))}).value
    assert (back.tree, back.raw) == ({"on": DAY}, b"\xff")
    repeated_hour = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=Repeating())
    assert stored(holding(datetime), repeated_hour) == "2030-10-27T02:30:00+01:00"


def test_an_integer_too_long_for_the_json_parser():
    schema = holding(int)
    assert schema.load({"value": stored(schema, 10**5000)}).value == 10**5000


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (Any, (1, 2), "tuple"),
        (dict[str, Any], {"at": [datetime(2030, 1, 1)]}, "datetime"),
        (dict, {1: "a"}, "int"),
        (Any, {"a": object()}, "object"),
        (Any, b"abc", "bytes"),
        (list[Cat], [Lion()], "Lion"),
        (SecretStr, SecretStr("hunter2"), "deps"),
        (str | date, DAY, "date"),
        (float, float("inf"), "inf"),
        (Any, [float("nan")], "nan"),
        (str, "\ud800", "surrogate"),
        (Line, LINE.model_copy(update={"on": "soon"}), r"value\.on"),
    ],
    ids=range(12),
)
def test_what_cannot_come_back_is_refused(hint, value, cause):
    with pytest.raises(InvalidValue, match=cause) as refusal:
        stored(holding(hint), value)
    assert "'value" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_an_arbitrary_type_is_refused_when_written():
    class Connection:
        pass

    config = ConfigDict(arbitrary_types_allowed=True)
    schema = StateSchema(create_model("S", __config__=config, value=(Connection | None, None)))
    assert schema.json_schema()["properties"]["value"]["default"] is None
    with pytest.raises(InvalidValue, match="Connection"):
        stored(schema, Connection())


def test_a_strict_state_with_aliases():
    schema = StateSchema(Line)
    given, defaults = schema.first({"unitPrice": "1.10", "on": "2030-01-31"})
    assert given == {"unit_price": "1.10", "on": "2030-01-31"}
    assert schema.load(given | defaults) == Line(unitPrice=Decimal("1.10"), on=DAY)
    with pytest.raises(InvalidValue, match="tags"):
        schema.patch({"tags": {1}}, given)
