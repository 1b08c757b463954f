import copy
import dataclasses
import json
import operator
import pickle
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, NotRequired, Required, TypedDict
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, field_validator, model_validator

from plait.graph.reducers import Replace, add, append, local, merge
from plait.graph.schema import StateSchema
from plait.protocol.errors import InvalidGraph, InvalidValue
from plait.protocol.patches import apply

built = []


class Item(BaseModel):
    n: Annotated[int, AfterValidator(lambda n: built.append(n) or n)]


class AsModel(BaseModel):
    ticket: str
    items: Annotated[list[Item], append] = []
    facts: Annotated[dict[int, str], merge, local] = {}
    total: Annotated[Decimal, add] = Decimal(0)
    _scratch: int = PrivateAttr(7)


class AsDict(TypedDict):
    ticket: str
    items: Annotated[list[Item], operator.add]
    facts: "NotRequired[Annotated[dict[int, str], merge, local]]"
    total: Annotated[Decimal, operator.add]


@dataclasses.dataclass
class AsDataclass:
    ticket: str
    items: Annotated[list[Item], append] = dataclasses.field(default_factory=list)
    facts: Annotated[dict[int, str], merge, local] = dataclasses.field(default_factory=dict)
    total: Annotated[Decimal, add] = Decimal(0)


@dataclasses.dataclass(frozen=True, slots=True)
class AsFrozen:
    ticket: str
    items: Annotated[list[Item], append] = dataclasses.field(default_factory=list)
    facts: Annotated[dict[int, str], merge, local] = dataclasses.field(default_factory=dict)
    total: Annotated[Decimal, add] = Decimal(0)


EMPTY = {"items": [], "facts": {}, "total": "0"}
SMALL = {"ticket": "T-1", **EMPTY}
LARGE = SMALL | {"items": [{"n": n} for n in range(1000)]}


@pytest.fixture(params=[AsModel, AsDict, AsDataclass, AsFrozen])
def schema(request):
    return StateSchema(request.param)


def get(state, name):
    return state[name] if isinstance(state, dict) else getattr(state, name)


def with_field(hint):
    return StateSchema(TypedDict("State", {"value": hint}))


def test_reducers_and_first_state(schema):
    assert schema.reducers == {
        "ticket": "replace",
        "items": "append",
        "facts": "merge",
        "total": "add",
    }
    assert schema.local == ["facts"]
    assert schema.first({"ticket": "T-1"}) == ({"ticket": "T-1"}, EMPTY)
    assert schema.first(schema.load(LARGE)) == (LARGE, {})


@pytest.mark.parametrize(
    ("input", "message"),
    [
        (None, "lacks the required field 'ticket'"),
        ({"tickt": "T-1"}, "did you mean 'ticket'"),
        ({"ticket": 1}, "'ticket'.* string"),
        (["T-1"], "must be a dict"),
        ({"ticket": "x" * 101}, "over the limit of 100 bytes"),
    ],
)
def test_bad_input(schema, input, message):
    with pytest.raises(InvalidValue, match=message):
        schema.first(input, limit=100)


def test_patches(schema):
    update = {"ticket": "T-2", "items": [Item(n=1)], "facts": {1: "a"}, "total": Decimal("0.1")}
    patch = schema.patch(update, SMALL)
    assert apply(SMALL, [patch, patch]) == {
        "ticket": "T-2",
        "items": [{"n": 1}, {"n": 1}],
        "facts": {"1": "a"},
        "total": "0.2",
    }
    assert schema.patch({"items": Replace([])}, LARGE) == [["replace", "items", []]]
    assert schema.patch(None, SMALL) == schema.patch({"items": None}, SMALL) == []


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ("done", "must return a dict"),
        (AsModel(ticket="T-1"), "must return a dict"),
        ({"item": []}, "did you mean 'items'"),
        ({1: 1}, "no field 1"),
        ({"items": {"n": 1}}, r"write \[item\]"),
        ({"items": [{"n": "x" * 100_000}]}, r"'items\[0\].n'.* integer"),
        ({"total": "lots"}, "'total'.* decimal"),
    ],
    ids=range(7),
)
def test_bad_patches(schema, update, message):
    with pytest.raises(InvalidValue, match=message) as refusal:
        schema.patch(update, SMALL)
    assert len(str(refusal.value)) < 300


@pytest.mark.parametrize("state", [SMALL, LARGE], ids=["small", "large"])
def test_changing_a_loaded_state_changes_nothing(schema, state):
    before = copy.deepcopy(state)
    loaded = schema.load(state)
    get(loaded, "items").append(Item(n=-1))
    get(loaded, "facts")[1] = "a"
    assert get(loaded, "items")[-1] == Item(n=-1)
    assert state == before


def test_a_patch_shares_nothing_with_the_update():
    value = {"a": [1]}
    patch = with_field(Any).patch({"value": value}, {})
    value["a"].append(2)
    assert patch == [["replace", "value", {"a": [1]}]]


def test_a_step_pays_only_for_the_fields_that_it_reads(schema):
    built.clear()
    state = schema.load(LARGE | {"items": [{"n": n} for n in range(1000)]})
    assert get(state, "ticket") == "T-1"
    assert type(state) is dict if schema.type is AsDict else not built
    assert get(state, "items")[999] == Item(n=999)


def test_appending_checks_only_the_new_items(schema):
    built.clear()
    schema.patch({"items": [{"n": -1}], "total": 1}, LARGE)
    assert set(built) == {-1}


USES = [repr, copy.copy, copy.deepcopy, lambda state: pickle.loads(pickle.dumps(state))]
MODEL_USES = [dict, vars, BaseModel.model_dump, BaseModel.model_dump_json, BaseModel.model_copy]
DICT_USES = [
    dict,
    lambda state: {**state},
    lambda state: {} | state,
    lambda state: state | {},
    lambda state: json.dumps(state, default=str),
    lambda state: list(state.values()),
    lambda state: state.get("items"),
    lambda state: state.pop("items"),
    lambda state: state.copy(),
]


def test_a_large_state_is_the_real_thing(schema):
    def real():
        items = [Item(n=n) for n in range(1000)]
        return schema.type(ticket="T-1", items=items, facts={}, total=Decimal(0))

    own = {AsModel: [*MODEL_USES, lambda state: state._scratch], AsDict: DICT_USES}
    for use in USES + own.get(schema.type, [dataclasses.asdict, dataclasses.replace]):
        assert use(schema.load(LARGE)) == use(real())
    assert schema.load(LARGE) == real()
    assert real() == schema.load(LARGE)
    assert schema.load(LARGE) == schema.load(LARGE)


@pytest.mark.parametrize("state", [SMALL, LARGE], ids=["small", "large"])
def test_old_runs(schema, state):
    old = {name: value for name, value in state.items() if name != "total"}
    assert get(schema.load(old), "total") == 0
    assert schema.missing(old) == [["replace", "total", "0"]]
    assert schema.missing(state) == []
    for use in (schema.load, schema.check):
        with pytest.raises(InvalidValue, match="no field 'gone'"):
            use(state | {"gone": 1})
        with pytest.raises(InvalidValue, match="'ticket'"):
            use(state | {"ticket": 1})
        with pytest.raises(InvalidValue, match="'ticket'"):
            use({"items": state["items"]})
    schema.check(state | {"ticket": 1}, ["items"])
    with pytest.raises(InvalidValue, match="'total'"):
        schema.check(state | {"total": "lots"}, ["total"])


def test_bounds_apply_to_the_reduced_value_and_not_to_the_update():
    class State(BaseModel):
        stock: Annotated[int, add, Field(ge=0)] = 5
        notes: Annotated[list[str], append, Field(min_length=2, max_length=3)]
        level: Annotated[float, add] = 1e308

    schema, state = StateSchema(State), {"stock": 5, "notes": ["a", "b"], "level": 1e308}
    assert len(schema.patch({"stock": -5, "notes": ["c"]}, state)) == 2
    for update in ({"stock": -6}, {"notes": ["c", "d"]}, {"level": 1e308}):
        with pytest.raises(InvalidValue, match=f"after this patch: field '{next(iter(update))}'"):
            schema.patch(update, state)


class Trip(BaseModel):
    start: int = 0
    end: int = 10
    name: str = ""

    @field_validator("name")
    @classmethod
    def tidy(cls, name):
        return name.strip()


class CheckedByModel(Trip):
    @model_validator(mode="after")
    def ordered(self):
        if self.end < self.start:
            raise ValueError("ends before it starts")
        return self


class CheckedByField(Trip):
    @field_validator("end")
    @classmethod
    def ordered(cls, end, info):
        if end < info.data["start"]:
            raise ValueError("ends before it starts")
        return end


@dataclasses.dataclass
class CheckedAfterInit:
    start: int = 0
    end: int = 10
    name: Annotated[str, AfterValidator(str.strip)] = ""
    length: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.length = self.end - self.start
        if self.length < 0:
            raise RuntimeError("ends before it starts")


@pytest.mark.parametrize("cls", [CheckedByModel, CheckedByField, CheckedAfterInit])
def test_validators_that_see_several_fields(cls):
    schema, state = StateSchema(cls), {"start": 0, "end": 10, "name": ""}
    assert apply(state, [schema.patch({"start": 20, "end": 30, "name": " a "}, state)]) == {
        "start": 20,
        "end": 30,
        "name": "a",
    }
    for attempt in (
        lambda: schema.first({"start": 11}),
        lambda: schema.patch({"start": 11}, state),
        lambda: schema.check(state | {"start": 11}, ["start"]),
    ):
        with pytest.raises(InvalidValue, match="ends before it starts"):
            attempt()


def test_defaults_that_vary_are_made_per_run_and_left_out_of_the_schema():
    class State(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        label: str = Field(default_factory=lambda fields: fields["id"].hex)
        tags: set[str] = {"b", "c", "a"}
        parent: "State | None" = None

    schema = StateSchema(State)
    defaults = schema.first(None)[1]
    assert defaults["label"] == UUID(defaults["id"]).hex != schema.first(None)[1]["label"]
    properties = schema.json_schema()["properties"]
    constant = {name: field["default"] for name, field in properties.items() if "default" in field}
    assert constant == {"tags": ["a", "b", "c"], "parent": None}


def test_optional_keys_stay_absent():
    class State(TypedDict, total=False):
        ticket: Required[str]
        note: str

    schema = StateSchema(State)
    assert schema.first({"ticket": "T-1"}) == ({"ticket": "T-1"}, {})
    assert schema.load({"ticket": "T-1"}) == {"ticket": "T-1"}
    assert schema.json_schema()["required"] == ["ticket"]


class Address(TypedDict):
    city: str
    street: str


@pytest.mark.parametrize(
    ("hint", "before", "update", "after"),
    [
        (Annotated[list[int] | None, append], None, [1], [1]),
        (Annotated[list[int], append] | None, [0], [1], [0, 1]),
        (Annotated[Sequence[int], operator.add], [0], [1], [0, 1]),
        (Annotated[tuple[int, ...], append], [0], (1,), [0, 1]),
        (Annotated[int | float, add], 1, 0.5, 1.5),
        (
            Annotated[Address, merge],
            {"city": "a", "street": "b"},
            {"city": "c"},
            {"city": "c", "street": "b"},
        ),
    ],
)
def test_other_types_that_reduce(hint, before, update, after):
    state = {"value": before}
    assert apply(state, [with_field(hint).patch({"value": update}, state)]) == {"value": after}


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (Annotated[str, append], "State.value: append needs a list"),
        (Annotated[set[int], append], "append needs a list"),
        (Annotated[list[int], add], "use plait.append"),
        (Annotated[bool, add], "add needs"),
        (Annotated[str, operator.add], "operator.add needs"),
        (Annotated[list[int], lambda a, b: a + b], "cannot be a reducer"),
        (Annotated[list[int], append, merge], "keep one"),
        (pickle.Pickler, "cannot be stored"),
        ("Undefined", "cannot be found"),
    ],
)
def test_malformed_fields(hint, message):
    with pytest.raises(InvalidGraph, match=message):
        with_field(hint)


@pytest.mark.parametrize("cls", [dict, dict[str, int], None, BaseModel, AsDataclass("T-1")])
def test_a_state_must_be_a_class_with_fields(cls):
    with pytest.raises(InvalidGraph, match="a pydantic model, a TypedDict or a dataclass"):
        StateSchema(cls)


def test_the_items_of_a_map(schema):
    assert schema.dump_items(range(2)) == ([0, 1], None)
    assert schema.dump_items({"b", "a"}) == (["a", "b"], None)
    assert schema.dump_items([Item(n=1)]) == ([{"n": 1}], "items")
    assert schema.load_item({"n": 1}, "items") == Item(n=1)
    assert schema.load_item({"n": 1}, None) == {"n": 1}
    for items in ([date(2030, 1, 1)], [(1, 2)], "text", None):
        with pytest.raises(InvalidValue, match="the items of the map"):
            schema.dump_items(items)
