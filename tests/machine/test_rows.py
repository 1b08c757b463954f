"""Index rows as bytes."""

import pytest

from plait import UnreadableLog
from plait.machine.rows import LaneRow, RunRow, StepRow, pack_row, read_row
from plait.protocol.values import pack


@pytest.mark.parametrize(
    "row", [RunRow("r", end="failed"), StepRow("1", "a", "tool", "q", due=1), LaneRow(2)]
)
def test_a_row_comes_back_equal(row):
    assert read_row(type(row), pack_row(row)) == row


@pytest.mark.parametrize("stored", ["text", {"id": 1}, [], [7], ["r", None], ["r", *[""] * 99]])
def test_a_row_of_the_wrong_types_is_unreadable(stored):
    with pytest.raises(UnreadableLog, match="damaged"):
        read_row(RunRow, pack(stored))
