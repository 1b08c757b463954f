"""The rule for ticks, and what a schedule may be declared with."""

from datetime import datetime

import pytest

from plait import Graph, InvalidGraph
from plait.graph.schedules import MAX_CATCH_UP, Schedule
from tests.support.graphs import State


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("30 2 * * *", "2026-03-29", "03:00+0200"),
        ("0,30 2,3 * * *", "2026-03-29", "03:00+0200 03:30+0200"),
        ("30 * * * *", "2026-03-29", "01:30+0100 03:30+0200 04:30+0200"),
        ("30 2 * * *", "2026-10-25", "02:30+0200"),
        ("30 * * * *", "2026-10-25", "02:30+0200 02:30+0100 03:30+0100"),
    ],
)
@pytest.mark.parametrize("missed", ["latest", "skip", "all"])
def test_clock_changes(cron, day, expected, missed):
    schedule, began = Schedule("g", "s", cron, "Europe/Berlin", missed=missed), at(f"{day}T00:00Z")
    fired = []
    for minute in range(180):
        fired += schedule.due(max([began, *fired]), began + 60 * minute + 0.5)
    assert " ".join(f"{schedule.local(tick):%H:%M%z}" for tick in fired) == expected
    for minute in range(180):  # wherever the cursor stands
        cursor = began + 60 * minute
        caught = Schedule("g", "s", cron, "Europe/Berlin", missed="all").due(cursor, began + 10740)
        assert caught == [tick for tick in fired if tick > cursor]


@pytest.mark.parametrize(
    ("missed", "late", "hours"),
    [("latest", 600, [3]), ("all", 600, [1, 2, 3]), ("skip", 600, []), ("skip", 30, [3])],
)
def test_missed_ticks(missed, late, hours):
    schedule = Schedule("g", "s", "0 * * * *", missed=missed)
    assert schedule.due(0, 3 * 3600 + late) == [hour * 3600 for hour in hours]


def test_catching_up_is_bounded():
    now = 10**9
    due = Schedule("g", "s", "* * * * * *", missed="all").due(0, now)
    assert due == list(range(now - MAX_CATCH_UP + 1, now + 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "daily"}, "number of fields"),
        ({"cron": 5}, "not text"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"tz": "Berlin"}, "unknown time zone"),
        ({"tz": None}, "unknown time zone"),
        ({"missed": "some"}, "latest, skip, all"),
        ({"overlap": True}, "skip, allow"),
        ({"input": {"txet": ""}}, "txet"),
        ({"input": lambda: {}}, "cannot take the tick"),
        ({"name": "taken"}, "two schedules"),
        ({"name": "n" * 190}, "too long"),
    ],
)
def test_a_bad_schedule_is_refused_when_declared(options, message):
    graph = Graph("g", State)
    graph.schedule("* * * * *", name="taken")
    with pytest.raises(InvalidGraph, match=message):
        graph.schedule(**{"cron": "* * * * *", **options})
