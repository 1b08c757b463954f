import decimal
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait.protocol.errors import UnreadableLog
from plait.protocol.patches import apply

lists = st.none() | st.lists(st.integers(), max_size=3)
dicts = st.none() | st.dictionaries(st.sampled_from("abc"), st.integers())
numbers = st.none() | st.integers() | st.decimals(-99, 99, places=2).map(str)
operations = st.one_of(
    st.tuples(st.sampled_from([op, op, "replace", "remove"]), st.just(field), values).map(list)
    for op, field, values in [("append", "l", lists), ("merge", "d", dicts), ("add", "n", numbers)]
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(operations, max_size=3), max_size=8))
def test_patches_fold_alike_together_or_one_by_one_and_change_no_argument(patches):
    state = {"l": [0], "d": {"a": 0}, "n": 1}
    before = deepcopy((state, patches))
    stepwise = state
    for patch in patches:
        stepwise = apply(stepwise, [patch])
    assert apply(state, iter(patches)) == stepwise
    assert (state, patches) == before


def test_each_operation():
    state = {"l": [1], "d": {"a": {"x": 1}, "b": 1}, "none": None, "old": 1, "kept": [1]}
    patch = [
        ["append", "l", [2]],
        ["append", "l", None],
        ["merge", "d", {"a": {"y": 2}}],
        ["append", "none", [1]],
        ["add", "absent", 2],
        ["remove", "old", None],
    ]
    result = apply(state, [patch])
    assert result.pop("kept") is state["kept"]
    assert result == {"l": [1, 2], "d": {"a": {"y": 2}, "b": 1}, "none": [1], "absent": 2}


@pytest.mark.parametrize(
    ("current", "value", "total"),
    [
        (2**70, 1, 2**70 + 1),
        (0.5, 1, 1.5),
        ("0.10", "0.20", "0.30"),
        (0.1, "0.2", "0.3"),
        ("1E+40", "0.01", "1" + "0" * 40 + ".01"),
    ],
)
def test_add_is_exact_whatever_the_decimal_context(current, value, total):
    with decimal.localcontext(prec=1):
        assert apply({"n": current}, [[["add", "n", value]]]) == {"n": total}


def test_an_unknown_operation_is_never_skipped():
    with pytest.raises(UnreadableLog, match="'splice'"):
        apply({}, [[["splice", "l", None]]])
