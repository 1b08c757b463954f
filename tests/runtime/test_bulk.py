"""One order for all the runs that match."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from plait import END, START, BulkResult, Client, Fail, Graph, InvalidValue, Runtime, Unavailable
from plait.client import bulk
from plait.client.session import session_of
from tests.support.api import Case, at, chat, parent, refund, serving, shaky
from tests.support.shell import Shell

order = Graph("order", Case)


@order.tool
def reserve(state: Case, ctx):
    ctx.deps["stock"].append(state.amount)


@reserve.undo
def release(state: Case, ctx):
    ctx.deps["stock"].remove(state.amount)


@order.tool
def charge(state: Case, ctx):
    if ctx.deps["outage"]:
        raise Fail("the bank is away")


order.chain(START, reserve, charge, END)

fetch = Graph("fetch", Case)


@fetch.tool
def ask(state: Case, ctx):
    ctx.deps["asked"].append(state.amount)


fetch.chain(START, ask, fetch.compute(lambda s, ctx: 1 / ctx.deps["up"] and {}, name="use"), END)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(bulk, "PAGE", 3)


@pytest.fixture
def log(tmp_path):
    return f"sqlite:///{tmp_path}/plait.db"


async def statuses(client, *ids):
    return [(await client.run(id).settled(30)).status for id in ids]


async def test_an_outage_is_mended_and_no_success_runs_again(backend):
    deps, ids = {"asked": [], "up": False}, [f"r{n}" for n in range(8)]
    async with Runtime(fetch, deps=deps, **backend.settings) as runtime:
        for n, id in enumerate(ids):
            await runtime.start(fetch, {"amount": n}, id=id)
        assert await statuses(runtime, *ids) == ["failed"] * 8
        deps["up"] = True
        async with Client(**backend.settings) as client:
            trial = await client.bulk("retry", status="failed", dry_run=True)
            assert len(await client.runs(status="failed")) == 8
            done = await client.bulk("retry", status="failed", by="ops", reason="it is back")
        assert done == trial == BulkResult(8, ids, {})
        await asyncio.gather(*(runtime.run(id).result(30) for id in ids))
        said = [e.payload for e in await runtime.run("r7").events() if "by" in e.payload]
        assert said == [{"by": "ops", "reason": "it is back"}]
        assert await runtime.bulk("retry", all=True) == BulkResult(8, [], {})
    assert sorted(deps["asked"]) == list(range(8))


async def test_a_run_must_match_every_part_of_the_filter(backend):
    async with Client(**backend.settings) as client:
        eu = {"region": "eu"}
        await client.start(chat, id="hit", tenant="acme", labels=eu)
        await client.start(refund, id="graph", tenant="acme", labels=eu)
        await client.start(chat, id="tenant", tenant="globex", labels=eu)
        await client.start(chat, id="label", tenant="acme", labels={"region": "us"})
        await client.start(chat, id="status", tenant="acme", labels=eu, delay="1h")
        done = await client.bulk("pause", status="running", graph=chat, tenant="acme", labels=eu)
        assert done == BulkResult(1, ["hit"], {})
        assert await client.bulk("pause", tenant="acme", graph=chat, labels=eu) == BulkResult(
            2, ["status"], {}
        )
        assert await client.bulk("resume", all=True) == BulkResult(5, ["hit", "status"], {})


async def test_children_follow_their_top_run_and_are_not_steered_without_it(backend):
    async with Runtime(parent, **backend.settings) as runtime:
        await (await runtime.start(parent, id="p", tenant="acme")).settled(30)
        alone = await runtime.bulk("cancel", graph=refund)
        assert alone.changed == [] and "it is a child" in alone.refused["p::1"]
        for action, status in ("pause", "paused"), ("resume", "waiting"), ("cancel", "cancelled"):
            assert await runtime.bulk(action, tenant="acme") == BulkResult(1, ["p"], {})
            assert await statuses(runtime, "p", "p::1") == [status] * 2


async def test_a_retry_refuses_doubts_and_what_was_undone(backend):
    deps = {"stock": [], "outage": True}
    async with Runtime(order, shaky, deps=deps, **backend.settings) as runtime:
        await runtime.start(shaky, id="doubt")
        await runtime.start(order, id="undone")
        assert await statuses(runtime, "doubt", "undone") == ["in_doubt", "failed"]
        done = await runtime.bulk("retry", all=True)
        assert done.changed == []
        assert "resolve" in done.refused["doubt"] and "undone" in done.refused["undone"]


async def test_a_cancel_can_undo(log):
    deps = {"stock": [], "outage": False}
    async with Runtime(order, deps=deps, log=log) as runtime:
        await (await runtime.start(order, {"amount": 1}, id="sold")).result(30)
        await (await runtime.start(order, id="open", breakpoints=["charge"])).settled(30)
        assert await runtime.bulk("cancel", graph=order, undo=True) == BulkResult(2, ["open"], {})
        assert await statuses(runtime, "open") == ["cancelled"]
    assert deps["stock"] == [1]


async def test_a_run_that_has_moved_on_since_it_was_chosen_is_left_alone(log):
    async with Client(log=log) as client:
        for id in "ab":
            await (await client.start(chat, id=id)).pause()
        cancel, session = bulk.BulkOrder(action="cancel", status="paused"), session_of(client)
        chosen = await cancel.select(session)
        await client.run("a").resume()
        assert await cancel.give(session, chosen, False) == BulkResult(2, ["b"], {})


async def test_an_interrupted_order_says_how_far_it_got_and_can_be_repeated(log, monkeypatch):
    async with Client(log=log) as client:
        for id in "abcde":
            await client.start(chat, id=id)
        database = session_of(client).store.database
        transact = database.transact

        async def away(transaction):
            raise Unavailable("The log is away.")

        async def once(transaction):
            database.transact = away
            return await transact(transaction)

        database.transact = once
        with pytest.raises(Unavailable, match="At least 3 of 5"):
            await client.bulk("pause", all=True)
        del database.transact
        assert await client.bulk("pause", all=True) == BulkResult(5, ["d", "e"], {})


async def test_one_damaged_run_does_not_stop_the_rest(log, tmp_path):
    async with Client(log=log) as client:
        for id in "abc":
            await client.start(chat, id=id)
        with closing(sqlite3.connect(tmp_path / "plait.db")) as file, file:
            file.execute("UPDATE plait_default_runs SET data = x'c1' WHERE id = 'b'")
        done = await client.bulk("cancel", all=True)
        assert done.changed == ["a", "c"] and "damaged" in done.refused["b"]


@pytest.mark.parametrize(
    ("action", "options", "message"),
    [
        ("cancel", {}, "Say which runs"),
        ("cancel", {"tenant": None, "labels": {}}, "Say which runs"),
        ("cancel", {"all": True, "tenant": "acme"}, "Say which runs"),
        ("cancel", {"tenant": ""}, "A tenant must be"),
        ("cancel", {"status": "broken"}, "There is no status"),
        ("cancel", {"all": "false"}, "True or False"),
        ("cancel", {"all": True, "dry_run": None}, "True or False"),
        ("pause", {"all": True, "undo": True}, "Only a cancel"),
        ("erase", {"all": True}, "There is no action"),
    ],
)
async def test_an_unclear_order_changes_nothing(log, action, options, message):
    async with Client(log=log) as client:
        run = await client.start(chat, tenant="acme")
        with pytest.raises(InvalidValue, match=message):
            await client.bulk(action, **options)
        assert len(await run.events()) == 1


async def test_over_http(log):
    async with serving({"log": log}) as api:
        await api.settled("refund", "a", tenant="acme")
        await api.settled("refund", "g", tenant="globex")
        path, expected = "/api/v1/bulk/cancel", {"matched": 1, "changed": ["a"], "refused": {}}
        await api.post(path, 422)
        await api.post(path, 422, tenant="acme", dryrun=True)
        await api.post("/api/v1/bulk/erase", 422, all=True)
        for scope in "operate", "read":
            await api.post(path, 403, await api.token(scope, scope), all=True)
        assert await api.post(path, 200, tenant="acme", dry_run=True) == expected
        assert await api.post(path, 200, tenant="acme", reason="gone") == expected
        assert [(await api.get(at(id, "wait")))["status"] for id in "ag"] == [
            "cancelled",
            "waiting",
        ]
        payloads = [event["payload"] for event in (await api.get(at("a", "events")))["events"]]
        assert {"by": "ada", "authenticated": True, "reason": "gone"} in payloads


async def test_on_the_command_line(log, tmp_path):
    shell = Shell(tmp_path)
    async with Client(log=log) as client:
        for id in "abc":
            await client.start(chat, id=id, tenant="globex" if id == "c" else "acme")
        assert "either a RUN" in shell("plait cancel c --tenant acme", exits=2).stderr
        assert "Name no RUN" in shell("plait cancel c --dry-run", exits=2).stderr
        assert "once" in shell("plait cancel --tenant acme --tenant globex", exits=2).stderr
        assert "2 would be paused: a, b" in shell("plait pause --tenant acme --dry-run").stdout
        assert "2 would be paused" in shell("plait pause --tenant acme", exits=2).stderr
        assert await client.runs(status="paused") == []
        assert "2 paused: a, b" in shell("plait pause --tenant acme", stdin="y\n").stdout
        assert shell.json("plait resume --all --yes")["changed"] == ["a", "b"]
        assert "3 refused" in shell("plait retry --status running --yes", exits=1).stdout
