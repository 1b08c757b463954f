from typing import Literal

import pytest
from pydantic import TypeAdapter

from plait.agents.state import Verdict
from plait.web.console.forms import Unfit, form_for
from tests.support.console import Order

CALL = {"tool": "refund", "arguments": {"note": "a\r\nb", "amount": 140, "tags": None}}
YES = {"approve": "true"}


def read(kind, sent):
    return form_for(TypeAdapter(kind).json_schema(), CALL).read(sent)


@pytest.mark.parametrize(
    ("kind", "sent", "answer"),
    [
        (bool | None, {"approve": "false", "reason": "no"}, False),
        (Literal["a", 2] | None, {"f0": "2"}, 2),
        (int, {"f0": "007"}, 7),
        (float, {"f0": ".5"}, 0.5),
        (str | None, {"f0": "12"}, "12"),
        (list[int], {"f0": " 1\n\n2"}, [1, 2]),
        (
            Order | None,
            {"f0": '"large"', "f1": "2", "f2": "", "f3": "true"},
            {"size": "large", "count": 2, "note": "", "gift": True},
        ),
        (bool | Verdict, YES | {"f0": "a\nb", "f1": "140", "f2": ""}, True),
        (
            bool | Verdict,
            YES | {"f0": "a\nb", "f1": "30"},
            {"approve": True, "arguments": CALL["arguments"] | {"amount": 30}},
        ),
        (
            bool | Verdict,
            {"approve": "false", "reason": "late", "f1": "x"},
            {"approve": False, "reason": "late"},
        ),
    ],
)
def test_a_form_gives_the_answer_in_its_type(kind, sent, answer):
    found = read(kind, sent)
    assert (found, type(found)) == (answer, type(answer))


@pytest.mark.parametrize(
    ("kind", "text", "why"),
    [
        (bool, "", "Choose Approve or Reject"),
        (int | None, "", "Fill this in"),
        (float, "nan", "Must be a number"),
        (list[int], "1\nx", "Line 2: Must be a whole number"),
        (dict, "[1e999]", "too large"),
        (dict, "[" * 5000, "not JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_explained(kind, text, why):
    with pytest.raises(Unfit) as refused:
        read(kind, {"f0": text})
    assert why in refused.value.outcome.errors.get("f0", str(refused.value))
