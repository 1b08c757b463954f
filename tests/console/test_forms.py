from datetime import datetime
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


SENT_AS = {
    "text": "a\x00b\u202e",
    "when": "2030-01-31T09:30:00.5+02:00",
    "moment": "2030-01-31T09:30:00+02:00",
    "id": 10**30 + 1,
    "tags": [" padded", "two\nlines", ""],
    "mixed": [1, "1", None],
    "rows": [{"a": 1, "b": [1.5]}, {"a": 2, "c": {}}],
    "nothing": None,
    "many": [{"a": n, "b": n} for n in range(600)],
}


def controls(fields):
    """What a browser sends for a form that nobody has touched."""
    for each in fields:
        yield from controls(each.parts) if each.parts else [(each.name, each.initial)]


@pytest.mark.parametrize("key", SENT_AS)
def test_an_edit_leaves_the_other_arguments_exactly_as_they_were(key):
    arguments = {"amount": 140, key: SENT_AS[key]}
    moment = {"type": "string", "format": "date-time"}
    tool = {"properties": {"when": moment, "moment": moment}}
    form = form_for(TypeAdapter(bool | Verdict).json_schema(), {"arguments": arguments}, tool)
    sent = YES | dict(controls(form.fields))
    assert len(sent) < 1000  # the most that the server reads
    assert all(text.isprintable() for text in sent.values())
    assert form.read(sent) is True
    assert form.read(sent | {"f0": "30"})["arguments"] == arguments | {"amount": 30}


@pytest.mark.parametrize("time", ["2030-03-31T02:30", "2030-10-27T02:30"])
def test_a_time_that_a_zone_skips_or_repeats_is_refused(time):
    with pytest.raises(Unfit):
        read(datetime, {"f0": time, "f0z": "Europe/Berlin"})
    assert read(datetime, {"f0": time, "f0z": "Z"}) == f"{time}:00Z"


def test_a_row_is_left_out_only_if_it_was_cleared():
    question = {"arguments": {"rows": [{"a": ""}, {"a": "x"}, {"a": "y"}]}}
    form = form_for(TypeAdapter(bool | Verdict).json_schema(), question)
    sent = YES | {"f0.1.0": "", "f0.3.0": "", "f0.4.0": "z"}
    assert form.read(sent)["arguments"]["rows"] == [{"a": ""}, {"a": "y"}, {"a": "z"}]
