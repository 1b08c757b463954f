import pytest

from plait.protocol.messages import Command, Marker, Nudge, View, pack_batches, read_batch
from plait.protocol.values import pack, unpack

COMMAND = Command("r", 2, "1", 1, "pay", "run")


def test_messages_read_back_in_order_from_bounded_batches():
    viewed = COMMAND._replace(view=View(2, {"big": 1 << 80}, [1], "items", "oops"))
    messages = [COMMAND, viewed, Nudge("r", 3), Marker(1.5), COMMAND]
    batches = [read_batch(body) for body in pack_batches(messages, 2)]
    assert batches == [messages[:2], messages[2:4], messages[4:]]
    assert type(batches[0][1].view) is View


@pytest.mark.parametrize(
    ("labels", "sent"), [({}, [2, {"a": 1}, None, None, None, None]), ({"plan": "gold"}, None)]
)
def test_a_command_has_only_the_fields_that_a_released_worker_reads(labels, sent):
    [body] = pack_batches([COMMAND._replace(view=View(2, {"a": 1}, labels=labels))])
    assert unpack(body) == [1, [["command", "r", 2, "1", 1, "pay", "run", 0, sent]]]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{not msgpack",
        pack([2, []]),
        pack([1, [["nudge", "r", 1], ["nudge", "r"]]]),
        pack([1, [["nudge", "r\0", 1]]]),
        pack([1, [["command", *COMMAND._replace(task="dance")]]]),
        pack([1, [["command", *COMMAND._replace(view=[1])]]]),
    ],
)
def test_a_malformed_batch_is_refused_whole(body):
    with pytest.raises(ValueError):
        read_batch(body)
