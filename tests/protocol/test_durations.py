from datetime import timedelta

import pytest

from plait.protocol.durations import describe, seconds
from plait.protocol.errors import InvalidValue


@pytest.mark.parametrize(
    ("duration", "length"),
    [
        (0, 0),
        (timedelta(hours=1), 3600),
        ("1.5", 1.5),
        ("250ms", 0.25),
        (" 5 Min ", 300),
        ("1h30m", 5400),
        ("1 hour, 30 minutes", 5400),
        ("3d", 259_200),
        ("2w", 1_209_600),
    ],
)
def test_durations_as_people_write_them(duration, length):
    assert seconds(duration) == length


@pytest.mark.parametrize(
    "junk",
    [-1, "-1s", float("nan"), 1e300, 10**400, True, None, "", "soon", "1h30", "3M", "1,5s", "2mo"],
    ids=range(13),
)
def test_anything_else_is_refused_by_name(junk):
    with pytest.raises(InvalidValue, match=r"^timeout "):
        seconds(junk, "timeout")


@pytest.mark.parametrize(
    ("length", "text"),
    [
        (0, "0s"),
        (0.0012, "1.2ms"),
        (0.25, "250ms"),
        (1.5, "1.5s"),
        (59.99, "1m"),
        (90, "1m 30s"),
        (3599.9, "1h"),
        (5400, "1h 30m"),
        (259_199, "3d"),
    ],
)
def test_describe(length, text):
    assert describe(length) == text
