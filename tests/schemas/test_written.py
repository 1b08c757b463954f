"""What the code really writes fits the contract."""

import json
from typing import Annotated, TypedDict

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from plait import END, START, Client, Fail, Graph, Retry, Runtime, append
from plait.admin.importing import read_bundle
from plait.admin.restore import clear_marks, mark_restored
from plait.audit.records.export import event_line, export_lines
from plait.audit.records.source import LogSource
from plait.client.session import session_of
from plait.protocol.values import unpack
from plait.store import transfer
from schemas import verify as independent
from schemas.vectors.make import TEST_KEY
from tests.schemas.contract import EVENT, EXPORT, MESSAGE, VECTORS, defined, flaws
from tests.simulator.fakes import FakeBroker
from tests.simulator.simulation import simulate
from tests.support.waiting import until

SEEDS = range(60)
# The simulator never writes these, or too seldom to count on.
RARE = {"edit", "retry", "migration", "stall", "seal", "erasure", "handover", "arrival", "restore"}
WHO = {"by": "finance", "reason": "asked"}


def test_simulated_events_and_messages(monkeypatch):
    bodies, publish = set(), FakeBroker.publish

    async def noting(self, queue, body):
        bodies.add(body)
        await publish(self, queue, body)

    monkeypatch.setattr(FakeBroker, "publish", noting)
    events = [event for seed in SEEDS for event in simulate(seed).events]
    assert not flaws(EVENT, *map(event_line, events))
    assert {event.type for event in events} >= set(defined("event")) - RARE - {"conversion"}
    moves = {move["do"] for event in events for move in event.data.get("moves", ())}
    assert moves >= set(defined("move")) - {"close"}  # which is rare

    batches = [*map(unpack, bodies)]
    assert not flaws(MESSAGE, *batches)
    messages = [message for _, batch in batches for message in batch]
    assert {message[0] for message in messages} == {"command", "nudge", "marker", "tail"}
    assert {message[-1] is None for message in messages if message[0] == "command"} == {True, False}


class State(TypedDict, total=False):
    funded: bool
    approved: bool
    notes: Annotated[list[str], append]


def _graph(version: str = "1", wait: str = "approve") -> Graph:
    inner, graph = Graph("inner", State), Graph("outer", State, version=version)
    inner.edge(START, inner.wait("note", into="notes", mailbox=True, item=True))
    inner.edge("note", END)

    @graph.tool(idempotent=True, attempts=2)
    async def pay(state, ctx):
        ctx.record(usage={"calls": 1}, huge=2**20_000)
        ctx.emit("Paying")
        if ctx.attempt == 1:
            raise Retry(after=0.001)
        if not state.get("funded"):
            raise Fail("no funds")

    graph.edge(START, pay)
    graph.edge(pay, graph.wait(wait, ask="Pay 40 €?", allow="finance", timeout="1h"))
    graph.edge(wait, graph.child("inner", inner))
    graph.edge("inner", END)
    return graph


async def _export(client: Client, run: str, payloads: bool = True) -> list[str]:
    source = LogSource(session_of(client).store, run)
    return [line async for line in export_lines(source, payloads=payloads)]


async def test_fresh_exports_with_the_rare_events_fit_and_verify_independently(tmp_path):
    key = tmp_path / "key.pem"
    key.write_bytes(TEST_KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    here, there = (f"sqlite:///{tmp_path / name}" for name in ("here.db", "there.db"))
    graph, newer, exports = _graph(), _graph("2", "sign"), []

    async with Runtime(graph, log=here, signing_key=key) as runtime:
        run = await runtime.start(graph, id="r", labels={"customer": "42"}, deadline="1h", **WHO)
        assert (await run.settled()).status == "failed"
        await run.edit({"funded": True}, **WHO)
        await run.retry(**WHO)
        assert (await run.settled()).status == "waiting"
    async with Runtime(_graph(wait="renamed"), log=here, signing_key=key) as runtime:
        await runtime.run("r").pause(**WHO)
        await runtime.run("r").resume(**WHO)

        async def stalled():
            return any(event.type == "stall" for event in await runtime.run("r").events())

        await until(stalled)
    async with Client(log=here) as source, Runtime(newer, log=there, signing_key=key) as runtime:
        await source.run("r").migrate(newer, rename={"approve": "sign"}, state=dict, **WHO)
        await mark_restored(session_of(source).connection, WHO)
        await clear_marks(session_of(source).store, None, WHO)
        old, new = session_of(source).store, session_of(runtime).store
        await transfer.hand_over(old, "r", await transfer.log_id(new), WHO)
        await transfer.take_in(new, await read_bundle(LogSource(old, "r")), WHO, force=False)
        await transfer.take_back(old, "r", WHO)
        exports.append(await _export(source, "r"))

        run = runtime.run("r")
        await run.signal("sign", "yes", id="a", roles=["finance"], **WHO)
        await run.settled()
        await run.signal("note", "paid", id="b", **WHO)
        assert (await run.settled()).status == "completed"
        fork = await run.fork(at=len(await run.events()) - 3, id="f", **WHO)
        await fork.cancel(**WHO)
        await fork.settled()
        exports += [await _export(runtime, *how) for how in (["r"], ["r", False], ["f"])]
        await run.erase(**WHO)
        exports.append(await _export(runtime, "r"))

    lines = [json.loads(line) for line in {line for export in exports for line in export}]
    assert not flaws(EXPORT, *lines)
    assert {line["type"] for line in lines} >= RARE
    assert {"ignored": True} in [line["data"] for line in lines if line["type"] == "seal"]
    trusted = [TEST_KEY.public_key().public_bytes_raw()]
    _, whole, bare, forked, erased = (
        independent.verify(map(str.encode, export), trusted) for export in exports
    )
    assert (len(whole), len(forked)) == (2, 1)
    assert whole["r"].sealed == whole["r"].events == bare["r"].sealed
    assert whole["r"].absent == 0 < bare["r"].absent == erased["r"].absent


def test_every_part_of_a_line_is_closed_to_unknown_keys():
    for line in map(json.loads, (VECTORS / "accept/sealed.jsonl").read_bytes().splitlines()):
        parts = [line, *(line.get(name) for name in ("data", "payload", "bytes", "shape"))]
        for part in [*parts, *line.get("data", {}).get("moves", ())]:
            if isinstance(part, dict):
                part["surprise"] = 1
                assert flaws(EXPORT, line), part
                del part["surprise"]
        assert flaws(EXPORT, line | {"type": "surprise"})
    assert flaws(MESSAGE, [1, [["nudge", "r", 1, "surprise"]]])


def test_a_start_may_have_a_trace_and_an_authenticated_name():
    start = json.loads((VECTORS / "accept/sealed.jsonl").read_bytes().splitlines()[2])
    start["data"]["trace"] = "00-abc-def-01"
    start["payload"]["authenticated"] = True
    assert flaws(EVENT, start)  # of nobody
    start["payload"]["by"] = "finance"
    assert not flaws(EVENT, start)
