from typing import Annotated, Any

import pytest
from pydantic import BaseModel

from plait.graph.reducers import append
from plait.graph.retriever import Passage, can_hold_passages, fit_passages
from plait.graph.schema import StateSchema
from plait.protocol.errors import InvalidValue
from plait.protocol.patches import apply


class State(BaseModel):
    passages: Annotated[list[Passage], append] = []
    records: list[dict[str, Any]] | None = None
    texts: list[str] = []
    context: str | None = None
    numbers: list[int] = []


SCHEMA = StateSchema(State)
FOUND = [Passage("one", "a.md:1", 2.0, {"line": 1}), Passage("two", "b.md:1")]
RECORDS = [
    {"text": "one", "source": "a.md:1", "score": 2.0, "metadata": {"line": 1}},
    {"text": "two", "source": "b.md:1", "score": None, "metadata": {}},
]


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("passages", FOUND),
        ("records", RECORDS),
        ("texts", ["one", "two"]),
        ("context", "one\n\ntwo"),
    ],
)
def test_passages_take_the_shape_of_their_field(field, expected):
    assert can_hold_passages(SCHEMA, field)
    patch = SCHEMA.patch({field: fit_passages(SCHEMA, field, FOUND)}, {})
    assert getattr(SCHEMA.load(apply({}, [patch])), field) == expected


@pytest.mark.parametrize("field", ["numbers", "unknown"])
def test_fields_that_cannot_hold_passages(field):
    assert not can_hold_passages(SCHEMA, field)
    with pytest.raises(InvalidValue, match=field):
        fit_passages(SCHEMA, field, FOUND)


@pytest.mark.parametrize("result", [None, "text", ["text"], FOUND[0]])
def test_a_retriever_must_return_passages(result):
    with pytest.raises(InvalidValue, match=r"list of plait\.Passage"):
        fit_passages(SCHEMA, "texts", result)
