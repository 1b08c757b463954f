"""What is done to a sealed export is caught, or reported as an erasure or a log cut short."""

import asyncio
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from plait import Event, InvalidValue, Runtime
from plait.audit.records import json_lines
from plait.audit.records.export import event_line, spell
from plait.audit.records.file_source import FileSource
from plait.protocol.events import pack_payload
from plait.protocol.seals import make_seal
from tests.support.graphs import PATIENCE
from tests.support.sealed import Key, approval, exported, rechain, relink, verify_file, write_events

TEXT = "<b>caf\u00e9</b> \u2028 \U0001f9f5"


@dataclass
class Sample:
    key: Key
    lines: list[str] = field(init=False, repr=False)
    events: list[Event] = field(init=False, repr=False)
    bare: list[str] = field(init=False, repr=False)
    scratch: Path

    def check(self, content: str | bytes | list[str], **options):
        text = "".join(content) if isinstance(content, list) else content
        self.scratch.write_bytes(text.encode() if isinstance(text, str) else text)
        return self._verify(**options)

    def check_events(self, events: list[Event], **options):
        write_events(self.scratch, self.lines, events)
        return self._verify(**options)

    def _verify(self, **options):
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(verify_file(self.scratch, self.key, **options))

    @property
    def own(self) -> list[Event]:
        return [event for event in self.events if event.run == "r"]

    @property
    def childs(self) -> list[Event]:
        return [event for event in self.events if event.run != "r"]


async def record(folder: Path, key: Key) -> Sample:
    graph = approval(child=True)
    async with Runtime(graph, log=f"sqlite:///{folder}/log.db", signing_key=key.path) as runtime:
        run = await runtime.start(graph, {"text": TEXT, "count": 1}, id="r")
        await run.settled(PATIENCE)
        await run.signal("ask", True, by="finance")
        await run.result(PATIENCE)
        lines, bare = await exported(runtime, "r"), await exported(runtime, "r", payloads=False)
    (path := folder / "r.jsonl").write_text("".join(lines))
    file = FileSource(path)
    events = [event for run in await file.runs() async for event in file.events(run)]
    sample = Sample(key, path)
    sample.lines, sample.events, sample.bare = lines, events, bare
    return sample


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Two runs of one id, sealed by one key in different logs."""
    key = Key(tmp_path_factory.mktemp("keys") / "key")
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return [runner.run(record(tmp_path_factory.mktemp("log"), key)) for _ in range(2)]


@pytest.fixture(scope="module")
def sample(samples):
    return samples[0]


def rearranged(data, items, others):
    """One removal, swap, repeat, splice or cut."""
    items = list(items)
    i, j = (data.draw(st.integers(0, len(items) - 1)) for _ in range(2))
    match data.draw(st.sampled_from(["remove", "swap", "repeat", "splice", "cut"])):
        case "remove":
            del items[i]
        case "swap":
            items[i], items[j] = items[j], items[i]
        case "repeat":
            items.insert(i, items[j])
        case "splice":
            items[i : j + 1] = others[i : j + 1]
        case "cut":
            del items[i:j]
    return items


@settings(max_examples=max(300, settings().max_examples))
@given(st.data())
def test_any_change_to_the_text_is_caught_with_its_line(samples, data):
    sample, other = samples
    if data.draw(st.booleans()):
        lines = rearranged(data, sample.lines, other.lines)
        assume(lines != other.lines)
        text = "".join(lines)
    else:
        text = "".join(sample.lines)
        at = data.draw(st.integers(0, len(text) - 1))
        new = data.draw(st.text('019aAZ"{}[],:-+/=\\ \n', max_size=2))
        text = text[:at] + new + text[at + data.draw(st.integers(0, 2)) :]
    report = sample.check(text)
    if report.ok:  # only spacing or spelling has changed
        read = [json.loads(line) for line in text.split("\n") if line.strip()]
        assert read == [json.loads(line) for line in sample.lines]
    else:
        assert ", line " in report.problems[0]


@settings(max_examples=max(300, settings().max_examples))
@given(st.data())
def test_a_forger_who_mends_the_hashes_gets_nothing_false_under_a_seal(samples, data):
    sample, other = samples
    events = list(sample.events)
    if data.draw(st.booleans()):
        events = rearranged(data, events, other.events)
        assume(events != other.events)
    else:
        at = data.draw(st.integers(0, len(events) - 1))
        changes = [
            {"actor": "someone else"},
            {"time": events[at].time + 1},
            {"node": "elsewhere"},
            {"data": {**events[at].data, "status": "failed"}},
            {"payload_bytes": pack_payload({"by": "someone else"}, bytes(16))},
        ]
        edited = [relink(events[at], **change) for change in changes]
        events[at] = data.draw(st.sampled_from([*edited, replace(events[at], payload_bytes=b"")]))
    if data.draw(st.booleans()):  # drop the seals that would give it away
        keep = data.draw(st.integers(0, len(sample.own)))
        events = [event for event in events if event.type != "seal" or event.seq <= keep]
    if data.draw(st.booleans()):
        events = rechain(events)
    report = sample.check_events(events)
    if not report.ok:
        return
    assert [each.run for each in report.runs] == ["r", sample.childs[0].run]
    for each, genuine in zip(report.runs, (sample.own, sample.childs), strict=True):
        forged = [event for event in events if event.run == each.run]
        assert [e.hash for e in forged[: each.sealed]] == [e.hash for e in genuine[: each.sealed]]
        gone = [event.seq for event in forged if event.erased]
        assert [first for first, _ in each.missing] == gone
        if each.ended and each.sealed == each.events:  # a child's own seal adds nothing
            assert all(event.type == "seal" for event in genuine[each.sealed :])


def resaved(lines, **options):
    return "".join(json.dumps(json.loads(line), **options) + "\n" for line in lines)


def test_a_file_saved_again_reads_like_a_clean_one(sample):
    clean = sample.check(sample.lines, strict=True)
    assert clean.ok
    text = resaved(sample.lines, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    for variant in (
        text,
        text.rstrip(),
        text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        text.encode("utf-16-be"),
        f"\ufeff\r\n{text}".encode("utf-16-be"),
        text.encode("utf-32"),
        f"\ufeff{text}".encode("utf-32-be"),
        resaved(sample.lines, indent=2),
    ):
        assert sample.check(variant, strict=True) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"count": 1', '"count": true', "does not read as it should at '.payload."),
        ('"count": 1', '"count": 1, "paid": 1', ".paid'"),
        ('"count": 1', '"count": 2, "count": 1', "has the key 'count' twice"),
        ('"seq": 1,', '"seq": true,', "at '.seq'"),
        ('"count": 1', '"count": ' + "[" * 100_000, "too long or too deep"),
    ],
    ids=["true", "added", "twice", "seq", "deep"],
)
def test_the_readable_part_must_be_what_the_bytes_say(sample, old, new, message):
    lines = [*sample.lines[:2], sample.lines[2].replace(old, new), *sample.lines[3:]]
    [problem] = sample.check(lines).problems
    assert ", line 3: " in problem
    assert message in problem


def test_foreign_and_cut_off_files_are_named(sample, monkeypatch):
    for content, message in [
        ("", "line 1: the file is empty"),
        ('{"a": 1}', "line 1: it is not the heading"),
        (b"SQLite format 3\0\xff", "line 1: it is not whole JSON"),
        (sample.lines[0].replace('"format": 1', '"format": 2'), "Upgrade Plait"),
        (sample.lines[:5], "line 5: the file stops here"),
        ([*sample.lines[:5], sample.lines[5][:40]], "line 6: it is not whole JSON"),
        (sample.lines * 2, "after the export's last line"),
    ]:
        assert message in sample.check(content).problems[0]
    monkeypatch.setattr(json_lines, "LONGEST_LINE", 100)
    assert "line 2: it is over 100 characters" in sample.check(sample.lines).problems[0]


def test_an_integer_too_long_for_decimal_is_exported(sample):
    event = relink(sample.own[0], payload_bytes=pack_payload({"n": 1 << 20_000}, bytes(16)))
    lines = [*sample.lines[:2], spell(event_line(event)), '{"type": "end", "events": 1}']
    assert sample.check(lines).runs[0].events == 1


def test_children_are_bound_to_their_parent(samples):
    sample, other = samples
    stray = rechain([replace(event, run=event.run + "0") for event in sample.childs])
    for events, message in [
        (sample.own, "is missing"),
        (sample.own + other.childs, "is not the one it binds"),
        (sample.own + sample.childs[:2], "is not the one it binds"),
        (sample.events + stray, "no event of a parent started this run"),
    ]:
        assert message in sample.check_events(events).problems[0]
    unsealed = [event for event in sample.childs if event.type != "seal"]
    assert sample.check_events(sample.own + unsealed, strict=True).ok


def test_a_tail_fails_only_if_strict_and_a_strangers_seal_always(sample, tmp_path):
    *before, last = sample.own
    tail = before + sample.childs
    report = sample.check_events(tail)
    assert report.ok
    assert (report.runs[0].status, report.runs[0].sealed_status) == ("completed", "waiting")
    assert not sample.check_events(tail, strict=True).ok
    seal = make_seal(Key(tmp_path / "stranger"), last.previous, last.time, "completed", last.actor)
    data = to_builtins(seal)
    forged = [*before, relink(last, data=data), *sample.childs]
    assert "which was not given" in sample.check_events(forged).problems[0]
    assert "has no seal" in sample.check_events(sample.own[:1]).problems[0]


def test_a_receipt_exposes_a_log_cut_back_or_replaced(samples):
    sample, other = samples
    receipt = sample.check(sample.lines).receipt
    first_seal = next(event.seq for event in sample.own if event.type == "seal")
    cut = sample.own[:first_seal] + sample.childs
    early = sample.check_events(cut, strict=True)
    assert early.ok
    assert not early.runs[0].ended
    assert "has been cut back" in sample.check_events(cut, receipts=[receipt]).problems[0]
    assert not sample.check(other.lines, receipts=[receipt]).ok
    assert sample.check(sample.lines, receipts=[receipt, early.receipt]).ok
    with pytest.raises(InvalidValue, match="is for run 'x'"):
        sample.check(sample.lines, receipts=[receipt._replace(run="x")])


def test_payloads_that_are_gone_are_accounted_for(sample):
    assert "finance" not in "".join(sample.bare)
    assert sample.check(sample.bare, strict=True).ok
    undeclared = [sample.lines[0], *sample.bare[1:]]
    assert sample.check(undeclared).runs[0].missing
    assert "logs no erasure" in sample.check(undeclared, strict=True).problems[0]
    assert "says that none has" in sample.check([sample.bare[0], *sample.lines[1:]]).problems[0]

    last = sample.own[-1]
    erasure = relink(last, seq=last.seq + 1, type="erasure", data={}, previous=last.hash)
    emptied = [replace(event, payload_bytes=b"") for event in sample.own]
    erased = sample.check_events([*emptied, erasure, *sample.childs]).runs[0]
    assert (erased.erasure, erased.missing, erased.erased[0][0]) == (erasure.seq, [], 1)
