"""The codec of typed values, and the drafts of a run's data, that all adapters share."""

import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pytest
from pydantic import BaseModel, Field, HttpUrl, PrivateAttr, RootModel, SecretStr

from plait import InvalidValue
from plait.adapters.drafts import Data, Draft, apply
from plait.adapters.values import decode, encode
from plait.graph.plain import plain_data


class Order(BaseModel, extra="allow"):
    total: int = Field(alias="Total")
    lines: list[str] = Field(default_factory=list)
    note: str | None = None
    _seen: int = PrivateAttr(3)


class Pair(NamedTuple):
    left: int
    right: object


@dataclass
class Cart:
    items: list = field(default_factory=list)
    count: int = 0


@pytest.mark.parametrize(
    "value",
    [
        Order(Total=5, gift=True),
        RootModel[list[int]]([1]),
        Pair(1, Cart([{2}])),
        [b"\xff", "\0\ud800", float("inf"), Decimal("1.50"), Path("a"), HttpUrl("http://a.test")],
        [datetime(2030, 1, 2, tzinfo=UTC), timedelta(1, 2, 3)],
        [Counter([1, 1]), OrderedDict(a=1), defaultdict(list, a=[1]), deque([1], 2)],
        {(1, 2): frozenset({3}), "$python": "tuple"},
    ],
)
def test_a_value_comes_back_from_the_log_as_it_was(value):
    back = decode(json.loads(json.dumps(plain_data({"it": encode(value)}, "a value")["it"])))
    assert (back, repr(back)) == (value, repr(value))


def test_a_secret_and_a_value_that_contains_itself_are_refused():
    with pytest.raises(InvalidValue, match="A SecretStr cannot be logged"):
        encode(Cart([SecretStr("hunter2")]))
    (cart := Cart()).items.append(cart)
    with pytest.raises(InvalidValue, match="contains itself"):
        encode(cart)


def test_a_logged_name_imports_nothing():
    with pytest.raises(InvalidValue, match="has not loaded"):
        decode({"$python": "this:Thing", "value": {}})
    assert "this" not in sys.modules


def append(cart):
    cart.items.append(1)


def count(cart):
    cart.count += 1


def replace(cart):
    cart.items = [7]


def rename(cart):
    cart.items[0]["name"] = "b"


@pytest.mark.parametrize(
    ("first", "second", "place"),
    [
        (append, append, None),
        (append, count, None),
        (append, rename, None),
        (count, count, "context.count"),
        (append, replace, "context.items"),
        (replace, append, "context.items"),
        (replace, rename, "context.items.0.name"),
    ],
)
def test_changes_side_by_side_conflict_only_if_one_would_be_lost(first, second, place):
    root = [Cart([{"name": "a"}])]
    data = Data(root[0], Cart())
    before = Draft(data, root)
    drafts = Draft(data, before.value), Draft(data, before.value)
    first(drafts[0].value[0])
    second(drafts[1].value[0])
    apply(root, *drafts[0].changes())
    assert before.conflict(*drafts[1].changes()) == place
