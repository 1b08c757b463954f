"""A large state is what a small one is: the user's own class, private, and cheap all the same."""

import dataclasses
import gc
import json
import tracemalloc
from collections import OrderedDict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Annotated, Any, Generic, NotRequired, TypedDict, TypeVar

import msgpack
import pydantic_core
import pytest
import typing_extensions
from pydantic import AfterValidator, BaseModel, ConfigDict, PrivateAttr, TypeAdapter, with_config

from plait import END, START, Graph, InvalidValue, append
from plait.graph import schema as schemas
from plait.graph.schema import StateSchema
from plait.graph.state.reuse import Reader
from plait.protocol.patches import apply
from tests.support.graphs import serve, settle

T = TypeVar("T")
DAY = date(2030, 1, 31)
OFTEN = range(8)  # enough for values to be reused


class Chat(TypedDict):
    messages: Annotated[list[dict[str, Any]], append]


async def test_bodies_and_edges_get_a_plain_dict_and_their_changes_reach_nobody(backend):
    def vandalise(state):
        assert type(state) is dict
        turns = len(state["messages"])
        expected = {"messages": [{"text": "x" * 900, "tags": [n]} for n in range(turns)]}
        assert json.loads(pydantic_core.to_json(state)) == expected
        assert msgpack.unpackb(msgpack.packb(state)) == expected
        for message in state["messages"]:
            message["tags"].append("seen")
            message["text"] = ""
        state["messages"].reverse()
        return turns

    graph = Graph("chat", Chat)
    graph.compute(lambda s: {"messages": [{"text": "x" * 900, "tags": [vandalise(s)]}]}, name="say")
    graph.edge(START, "say")
    graph.edge("say", "say", when=lambda state: vandalise(state) < 24)
    graph.edge("say", END)
    async with serve(backend, graph) as runtime:
        run, _ = await settle(runtime, graph)
        assert vandalise(await run.result(30)) == 24


class Line(BaseModel):
    model_config = ConfigDict(extra="allow")
    tags: list[int]
    on: date = DAY


class Guarded(BaseModel):
    tags: list[int]
    _seen: list[int] = PrivateAttr(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Frozen:
    tags: list[int]


@dataclasses.dataclass(slots=True)
class Slotted:
    tags: set[int]
    name: str = ""


def holding(hint):
    return StateSchema(TypedDict("Holder", {"value": hint}))


def wreck(value):
    """Empty everything in `value` that can be changed."""
    if isinstance(value, BaseModel):
        parts = [vars(value), value.model_fields_set, value.model_extra, value.__pydantic_private__]
    elif dataclasses.is_dataclass(value):
        parts = [value.tags, getattr(value, "__dict__", None)]
    elif isinstance(value, dict | list | tuple | deque):
        parts = list(value.values() if isinstance(value, dict) else value)
    else:
        parts = []
    for part in parts:
        wreck(part)
    if hasattr(value, "clear"):
        value.clear()


RECORDS = [{"tags": [n]} for n in range(300)]
BY_KEY = {str(n): record for n, record in enumerate(RECORDS)}
CASES = [
    (list[str], ["text"] * 999),
    (list[date], ["2030-01-31"] * 999),
    (list[Any], RECORDS),
    (list[Line], [record | {"more": [1]} for record in RECORDS]),
    (list[Guarded], [{"tags": [n]} for n in range(300)]),
    (list[Frozen] | None, RECORDS),
    (Sequence[Slotted], RECORDS),
    (tuple[Line, ...], RECORDS),
    (deque[Line], RECORDS),
    (list[tuple[int, list[int]]], [[n, [n]] for n in range(300)]),
    (Annotated[list[Line], AfterValidator(lambda lines: lines[:100])], RECORDS),
    (dict[int, Line], BY_KEY),
    (OrderedDict[str, Line], BY_KEY),
    (Any, BY_KEY),
    (bytes, "AAAA" * 2000),
]


@pytest.mark.parametrize(("hint", "plain"), CASES, ids=range(len(CASES)))
def test_every_reader_gets_a_private_copy_of_the_same_value(hint, plain):
    schema, expected = holding(hint), TypeAdapter(hint).validate_json(json.dumps(plain))
    expected = bytes(6000) if hint is bytes else expected
    for _ in OFTEN:
        value = schema.load({"value": plain})["value"]
        assert value == expected and repr(value) == repr(expected)
        wreck(value)


def test_values_that_are_only_equal_are_not_taken_for_each_other():
    schema, plain = holding(list[Any]), [{"n": 1} for _ in range(512)]
    for _ in OFTEN:
        schema.load({"value": plain})
    other = [*plain[:9], {"n": True}, *plain[10:]]
    assert schema.load({"value": other})["value"][9]["n"] is True
    assert schema.load({"value": plain})["value"][9]["n"] is not True


def test_a_misfit_is_named_by_its_place_in_the_whole_field():
    with pytest.raises(InvalidValue, match=r"value\[300\]\.tags"):
        holding(list[Line]).load({"value": [*RECORDS, {"tags": 1}]})


@pytest.mark.parametrize("op", ["append", "merge"])
def test_a_long_run_checks_each_item_only_a_few_times(op):
    checked = []
    item = Annotated[dict[str, str], AfterValidator(lambda each: checked.append(1) or each)]
    schema, state = holding(list[item] if op == "append" else dict[str, item]), {}
    for n in range(600):
        new = {"text": f"{n:500}"}
        state = apply(state, [[[op, "value", [new] if op == "append" else {str(n): new}]]])
        assert schema.load(state) == state
    assert len(checked) < 15 * 600


def test_what_is_kept_is_bounded_and_threads_may_share_it(monkeypatch):
    monkeypatch.setattr(schemas, "_READER", Reader(max_bytes=200_000))
    schema = holding(list[dict[str, Any]])

    def run(number):
        state = {"value": [{"text": f"{number:1000}", "tags": [n]} for n in range(20)]}
        for _ in OFTEN:
            loaded = schema.load(state)
            assert loaded == state
            wreck(loaded)

    tracemalloc.start()
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(run, range(40)))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 500_000
    finally:
        tracemalloc.stop()


class Leaf(TypedDict, total=False):
    on: date
    parcel: "Parcel"


class Box(TypedDict, Generic[T]):
    item: T


@with_config(extra="forbid")
class Modern(typing_extensions.TypedDict):
    box: NotRequired[Box[Leaf]]


@dataclasses.dataclass
class Registered:
    kinds = []  # noqa: RUF012

    def __init_subclass__(cls):
        cls.kinds.append(cls)


@dataclasses.dataclass
class Parcel(Registered):
    leaves: Sequence[Leaf] = ()
    modern: Modern | None = None
    text: str = ""


class Letter(BaseModel):
    text: str


@pytest.mark.parametrize("size", [1, 5000])
def test_the_users_classes_are_neither_changed_nor_subclassed(size):
    inner = Parcel([], {"box": {"item": {"on": DAY}}})
    parcel = Parcel([{"on": DAY, "parcel": inner}, {}], text="x" * size)
    for state in (parcel, Letter(text="x" * size)):
        schema = StateSchema(type(state))
        loaded = schema.load(schema.first(state)[0])
        assert type(loaded) is type(state) and vars(loaded) == vars(state)
        assert not type(state).__subclasses__()
    assert Registered.kinds == [Parcel]
    assert not any(hasattr(cls, "__get_pydantic_core_schema__") for cls in (Leaf, Box, Parcel))
    with pytest.raises(InvalidValue, match="Extra"):
        StateSchema(Parcel).first({"modern": {"bxo": 1}})
