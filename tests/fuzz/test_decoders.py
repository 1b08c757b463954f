"""Whatever a decoder is given, it answers or refuses clearly. `scripts/fuzz` tries for longer."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from typing import Annotated

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from plait import END, START, Graph, InvalidValue, UnreadableLog, append
from plait.cli.json_input import read_json
from plait.machine.checkpoint import pack_checkpoint, read_checkpoint
from plait.machine.fold import Fold, fold
from plait.machine.rows import LaneRow, RunRow, StepRow, pack_row, read_row
from plait.machine.snapshot import moment
from plait.protocol.durations import describe, seconds
from plait.protocol.events import pack_payload, read_event
from plait.protocol.messages import Command, Marker, Nudge, View, pack_batches, read_batch
from plait.protocol.values import pack, unpack
from plait.store.fold_cache import FoldCache
from plait.testing import sandbox
from plait.text import decode_text
from tests.fuzz.mutations import HUGE, capped, corruptions, mutants
from tests.support.chains import forge


@dataclass
class State:
    notes: Annotated[list[str], append] = field(default_factory=list)


@cache
def sample():
    """The events of a real run with a map, a retry, a mailbox, a child and a timeout."""
    graph, child = Graph("g", State), Graph("c", State)
    child.edge(START, END)
    graph.model(lambda s, ctx: {"notes": [str(1 / (ctx.attempt - 1))]}, name="each")
    graph.map(START, over=lambda s: [1, 2], to="each", join="mail")
    graph.wait("mail", into="notes", mailbox=True)
    graph.wait("ask", timeout=1, on_timeout=END)
    graph.chain("each", "mail", graph.child("child", child), "ask", END)

    async def run():
        async with sandbox(graph) as rt:
            run = await rt.start(graph, id="r", labels={"a": "b"}, signal=("mail", ["hello"]))
            await rt.skip("1h")
            await run.result(30)
            return await run.events()

    return asyncio.run(run())


@pytest.fixture(scope="module", autouse=True)
def _sampled():
    sample()


def from_sample(make):
    return st.deferred(lambda: st.integers(1, len(sample())).flatmap(lambda n: make(sample()[:n])))


BATCH = [Command("r", 1, "1", 1, "n", "run", 0, View(1, {"a": [1]})), Nudge("r", 1), Marker(1.0)]
ROWS = [RunRow("r", tally={"running": 1}), StepRow("1", "n", "tool", "q"), LaneRow(1, 1, 1.0)]


@given(corruptions(pack({"a": [1, 2.5, "x", None, 1 << 80]})))
@example(b"\xdd\xff\xff\xff\xff" * 300)
@example(b"\xdc\x03\xe0" * 340)
@example(b"\x91" * 100_000)
def test_unpack(data):
    with capped(), suppress(ValueError):
        unpack(data)


@given(
    from_sample(
        lambda events: st.tuples(st.just(events[-1]), corruptions(events[-1].envelope_bytes))
    )
)
def test_envelopes(case):
    event, envelope = case
    with capped(), suppress(UnreadableLog):
        moment(read_event("r", event.seq, envelope, event.payload_bytes).time)


@pytest.mark.parametrize(("index", "value"), [(0, HUGE), (4, 1e300), (4, float("nan"))], ids="abc")
def test_an_absurd_format_or_time_is_refused(index, value):
    fields = unpack(sample()[0].envelope_bytes)
    fields[index] = value
    with pytest.raises(UnreadableLog):
        read_event("r", 1, pack(fields), sample()[0].payload_bytes)


@given(corruptions(pack([b"salt", {"patch": [["replace", "a", 1]]}])))
def test_payloads(payload):
    event = forge("r", 1, "edit", 1.0, "a", None, None, None, {}, payload, b"")
    with capped(), suppress(UnreadableLog):
        assert type(read_event("r", 1, event.envelope_bytes, payload).payload) is dict


@given(st.one_of(st.tuples(st.just(type(row)), corruptions(pack_row(row))) for row in ROWS))
def test_rows(case):
    with capped(), suppress(UnreadableLog):
        row = read_row(*case)
        assert read_row(case[0], pack_row(row)) is not row


@given(from_sample(lambda events: st.just(pack_checkpoint(fold("r", events)))), st.data())
def test_a_checkpoint_is_used_only_if_it_is_whole(saved, data):
    damaged = data.draw(corruptions(saved))
    with capped():
        assert pack_checkpoint(read_checkpoint(saved)) == saved
        assert damaged == saved or read_checkpoint(damaged) is None


@given(corruptions(next(pack_batches(BATCH))))
@example(pack([1, [["marker", float("nan")]]]))
@example(pack([1, [["command", "r", 1, "1", HUGE, "n", "run", 0, None]]]))
def test_batches(body):
    with capped():
        try:
            messages = read_batch(body)
        except ValueError:
            return
        for message in messages:
            assert all(abs(n) < 1 << 63 for n in message if isinstance(n, int | float))


@given(st.text() | st.text("0123456789.e-, smhdwM", max_size=120) | st.floats() | st.integers())
@example("1" * 99 + "!")
@example("1s " * 33 + "!")
def test_durations(given):
    with capped(), suppress(InvalidValue):
        assert describe(seconds(given))


@given(st.sampled_from(["utf-8", "utf-16", "utf-16-le", "utf-32", "cp1252"]), st.data())
def test_text(encoding, data):
    damaged = data.draw(corruptions("café\r\nline\n".encode(encoding)))
    with capped(), suppress(InvalidValue):
        text = decode_text(damaged)
        assert b"\0" not in text.encode() and "\r" not in text


@given(corruptions(b'{"a": [1, 2.5e3, "x\\u00e9", null]}').map(lambda b: b.decode("latin-1")))
@example("[" * 100_000)
@example("9" * 100_000)
@example("1e999")
def test_json(text):
    with capped(), suppress(InvalidValue):
        json.dumps(read_json(" " + text, "--input", 1 << 20), allow_nan=False)  # " ": not a file


@pytest.mark.parametrize(
    "name", ["@~no-such-user/x.json", "@a\0b", "@", "@" + "x" * 5000], ids="abcd"
)
def test_a_file_name_that_cannot_be_read_is_refused(name):
    with pytest.raises(InvalidValue, match="cannot be read"):
        read_json(name, "--input", 1 << 20)


class FakeLog:
    def __init__(self, **runs):
        self.runs = runs

    def now(self):
        return 0.0

    async def pages(self, after, limit):
        return [record for run, seq in after.items() for record in self.runs[run][seq:]], set()

    async def checkpoints(self, runs):
        return {}


def rechained(run, contents):
    records, head = [], b""
    for seq, (old, (data, content)) in enumerate(zip(sample(), contents, strict=False), 1):
        place = (old.type, old.time, old.actor, old.node, old.step, old.attempt)
        event = forge(run, seq, *place, data, pack_payload(content, b"salt"), head)
        records.append((run, seq, event.envelope_bytes, event.payload_bytes))
        head = sha256(event.envelope_bytes).digest()
    return records


@given(st.data())
def test_a_well_chained_event_of_the_wrong_shape_spoils_its_own_run_alone(data):
    good = [(event.data, event.payload) for event in sample()]
    at = data.draw(st.integers(0, len(good) - 1))
    bad = good[: data.draw(st.integers(at + 1, len(good)))]
    bad[at] = data.draw(
        st.tuples(mutants(good[at][0]), st.just(good[at][1]))
        | st.tuples(st.just(good[at][0]), mutants(good[at][1]))
    )
    history = FoldCache(FakeLog(bad=rechained("bad", bad), good=rechained("good", good)))
    with capped():
        found = asyncio.run(history.folds({"bad": 0, "good": 0}))
        assert found["good"].run.status == "completed"
        if not isinstance(found["bad"], UnreadableLog):
            assert isinstance(found["bad"], Fold) and type(found["bad"].state) is dict
            assert read_row(RunRow, pack_row(found["bad"].run)).status


@pytest.mark.parametrize("change", [{"moves": 5}, {"read": "x"}, {"moves": [{"do": "step"}]}])
async def test_a_decision_of_the_wrong_shape_is_unreadable(change):
    contents = [(event.data, event.payload) for event in sample()]
    at = next(event.seq - 1 for event in sample() if event.type == "decision")
    contents[at:] = [({**contents[at][0], **change}, contents[at][1])]
    with pytest.raises(UnreadableLog, match="run 'bad'"):
        await FoldCache(FakeLog(bad=rechained("bad", contents))).fold("bad")
