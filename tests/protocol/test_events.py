import pytest

from plait import UnreadableLog
from plait.protocol.events import chain_event, pack_payload, read_event
from plait.protocol.moves import ForkMove
from plait.protocol.records import Cancel, Decision
from plait.protocol.values import pack, unpack
from tests.support.chains import check_chain


def event(seq=1, previous=b"", salt=b"salt"):
    payload = pack_payload({"by": "Ann"}, salt)
    return chain_event("r", seq, Cancel(), 1.0, "actor", payload=payload, previous=previous)


def test_an_event_reads_back_and_its_envelope_gives_nothing_personal_away():
    first = event()
    assert read_event("r", 1, first.envelope_bytes, first.payload_bytes) == first
    assert first.payload == {"by": "Ann"} and b"Ann" not in first.envelope_bytes
    assert first.digest != event(salt=b"other").digest


def test_a_chain_notices_a_gap_a_swap_and_a_replacement():
    second = event(2, (first := event()).hash)
    third = event(3, second.hash)
    check_chain([first, second, third])
    for broken in [first, third], [second, first], [event(salt=b"other"), second]:
        with pytest.raises(UnreadableLog, match="does not follow"):
            check_chain(broken)


@pytest.mark.parametrize(
    ("index", "value", "why"),
    [
        (0, 2, "Upgrade"),
        (3, "teleport", "Upgrade"),
        (1, "other", "belongs elsewhere"),
        (4, "noon", "wrong fields"),
        (10, b"digest", "does not match"),
    ],
)
def test_a_reader_stops_at_what_is_unknown_or_damaged(index, value, why):
    fields = unpack(event().envelope_bytes)
    fields[index] = value
    with pytest.raises(UnreadableLog, match=why):
        read_event("r", 1, pack(fields), event().payload_bytes)


def test_a_cut_envelope_is_damage():
    with pytest.raises(UnreadableLog, match="does not decode"):
        read_event("r", 1, event().envelope_bytes[:-3], b"")


@pytest.mark.parametrize("first", [1, "yes"])
def test_a_race_that_was_logged_with_any_true_value_reads_back(first):
    move = ForkMove(strand="", source="a", first=first, to=["b"], join="c", count=1)
    written = chain_event("r", 1, Decision(1, 0, [move]), 1.0)
    assert read_event("r", 1, written.envelope_bytes, b"").record.moves[0].first
