import tracemalloc
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait.protocol.errors import InvalidValue
from plait.protocol.values import check_value, clean_text, clone, is_small, pack, unpack

quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**200), 2**200)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
plain = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10
)


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


@quick
@given(plain)
def test_plain_data_is_accepted_and_comes_back(value):
    check_value({"field": value}, "the input")
    assert repr(unpack(pack(value))) == repr(clone(value)) == repr(value)


def test_integers_of_any_size_come_back():
    numbers = [2**64 - 1, 2**64, -(2**63), -(2**63) - 1, -(2**71), 10**5000]
    assert unpack(pack(numbers)) == numbers


@quick
@given(plain, st.data())
def test_cut_or_padded_data_is_a_value_error(value, data):
    packed = pack([value, "x" * data.draw(st.sampled_from([1, 2000]))])
    for damaged in (packed[: data.draw(st.integers(0, len(packed) - 1))], packed + b"\0"):
        with pytest.raises(ValueError, match="msgpack"):
            unpack(damaged)


@pytest.mark.parametrize(
    "garbage", [b"\xc1", b"\xd4\x07\x00", b"\x81\x90\x00", b"\xa1\xff", b"\x91" * 5000]
)
def test_garbage_is_a_value_error(garbage):
    with pytest.raises(ValueError, match="msgpack"):
        unpack(garbage)


def test_lengths_that_the_data_cannot_back_are_not_allocated():
    garbage = (b"\xdd" + (100_000).to_bytes(4)) * 500 + bytes(100_000)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="msgpack"):
            unpack(garbage)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(garbage)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ((1, 2), "tuple"),
        ({"on": date(2030, 1, 1)}, "date"),
        (b"raw", "bytes"),
        ({1: "a"}, "keys must be text"),
        ([float("nan")], "nan"),
        (float("-inf"), "inf"),
        ("\ud800", "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        (nested(101), "nested more than 100"),
    ],
    ids=range(9),
)
def test_refusals_name_the_field_and_the_cause(value, cause):
    with pytest.raises(InvalidValue, match=f"the input: field 'notes' .*{cause}"):
        check_value({"notes": value}, "the input")


def test_cycles_and_values_that_repeat_themselves_are_refused():
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(InvalidValue, match="contains itself"):
        check_value({"x": cycle}, "the input")
    doubled = ["leaf"]
    for _ in range(90):
        doubled = [doubled, doubled]
    with pytest.raises(InvalidValue, match="over the limit"):
        check_value({"x": doubled}, "the input", 10_000)


def test_a_list_counts_item_by_item_up_to_a_total():
    check_value({"items": ["x" * 1024] * 10_000, "deep": nested(100)}, "the input")
    with pytest.raises(InvalidValue, match=r"'text' is at least 9,000,001 bytes.* limit of 8 MiB"):
        check_value({"text": "x" * 9_000_000}, "the input")
    with pytest.raises(InvalidValue, match="has an item"):
        check_value({"items": ["é" * 60]}, "the input", 100)
    with pytest.raises(InvalidValue, match=r"total .* limit of 800 bytes"):
        check_value({"items": ["x" * 50] * 20}, "the input", 100)


def test_is_small_ends_whatever_the_value():
    cycle = []
    cycle.append(cycle)
    assert is_small({"ticket": "T-1", "notes": ["a", "b"], "n": 1})
    for value in (cycle, "x" * 9000, {"x" * 9000: 1}, [0] * 10_000, 1 << 100_000):
        assert not is_small(value)


def test_clean_text():
    assert clean_text("a\0b\ud800") == "a\\x00b\\ud800"
    assert clean_text("x" * 50, 5) == "xxxx…"
    assert clean_text("xxxxx", 5) == "xxxxx"
