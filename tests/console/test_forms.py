from typing import Literal

import pytest
from pydantic import TypeAdapter

from plait import InvalidValue
from plait.agents.state import Verdict
from plait.web.console.forms import form_for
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
        (list[int], {"f0": "[1]"}, [1]),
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
        (int | None, "", "is empty"),
        (float, "nan", "must be a number"),
        (list[int], "[1e999]", "not JSON"),
        (list[int], "[" * 5000, "not JSON"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_explained(kind, text, why):
    with pytest.raises(InvalidValue, match=why):
        read(kind, {"f0": text})
