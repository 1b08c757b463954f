"""A run belongs to a tenant, and so does all that comes of it."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

import pytest
from pydantic import BaseModel

import plait
from plait import END, START, Client, Conflict, Context, Graph, InvalidGraph, InvalidValue, Runtime
from plait.admin import Admin
from plait.testing import sandbox
from tests.support.api import at, chat, serving
from tests.support.shell import Shell


class Seen(BaseModel):
    by: Annotated[list[str], plait.append] = []


inner, outer = Graph("inner", Seen), Graph("outer", Seen)


def whose(ctx: Context) -> str:
    return f"call:{ctx.tenant}"


@inner.flow
async def look(state: Seen, ctx: Context):
    return {"by": [f"flow:{ctx.tenant}", await ctx.call(whose, kind="compute")]}


@outer.tool
def note(state: Seen, ctx: Context):
    return {"by": [f"body:{ctx.tenant}"]}


inner.chain(START, look, END)
outer.child("below", inner, input=lambda s: {}, output=lambda s: {"by": s.by})
outer.chain(START, note, "below", END)


def seen_for(tenant):
    return [f"{place}:{tenant}" for place in ("body", "flow", "call")]


async def test_bodies_flows_children_and_forks_have_the_tenant(backend):
    async with Runtime(outer, **backend.settings) as runtime:
        for id, tenant in ("a", "acme"), ("g", "globex"), ("n", None):
            run = await runtime.start(outer, id=id, tenant=tenant)
            assert (await run.result(30)).by == seen_for(tenant)
            assert (await run.snapshot()).tenant == tenant
        fork = await runtime.run("a").fork(at=1, id="f")
        assert (await fork.result(30)).by == seen_for("acme")

        listed = await runtime.runs(tenant="acme")
        assert [(run.id, run.tenant) for run in listed] == [
            (id, "acme") for id in ("f::2", "f", "a::2", "a")
        ]
        assert [run.id for run in await runtime.runs(tenant="globex", graph=inner)] == ["g::2"]
        assert await runtime.runs(tenant="acme", status="failed") == []


@pytest.mark.parametrize("signal", [None, ("mail", ["hello"])])
async def test_an_id_is_never_handed_to_another_tenant(backend, signal):
    async with Client(**backend.settings) as client:
        await client.start(chat, id="a", tenant="acme")
        await client.start(chat, id="n")
        for id, tenant in ("a", "globex"), ("a", None), ("n", "acme"):
            with pytest.raises(Conflict, match="belongs to") as refusal:
                await client.start(chat, id=id, tenant=tenant, signal=signal)
            assert "acme" not in str(refusal.value)
            assert len(await client.run(id).events()) == 1
        assert (await client.start(chat, id="a", tenant="acme", signal=signal)).id == "a"


async def test_of_those_who_start_one_id_at_once_only_one_tenant_is_heard(backend):
    async with Client(**backend.settings) as client:
        await client.start(chat)  # so that none of the others has to save its shape
        starts = [
            client.start(chat, id="c", tenant=tenant, signal=("mail", [tenant]))
            for tenant in ["acme", "globex"] * 3
        ]
        ends = await asyncio.gather(*starts, return_exceptions=True)
        snapshot = await client.run("c").snapshot()
    assert sum(isinstance(end, Conflict) for end in ends) == 3
    assert [each.value for each in snapshot.unread] == [[snapshot.tenant]] * 3


@pytest.mark.parametrize("tenant", ["", 42, "a\nb", "x" * 201])
async def test_a_tenant_is_one_short_line(tenant, tmp_path):
    async with Client(log=f"sqlite:///{tmp_path}/log.db") as client:
        with pytest.raises(InvalidValue, match="A tenant must be"):
            await client.start(outer, tenant=tenant)
        with pytest.raises(InvalidValue, match="A tenant must be"):
            await client.runs(tenant=tenant)
        assert await client.runs() == []
    with pytest.raises(InvalidGraph, match="tenant="):
        Graph("g", Seen).schedule("0 9 * * *", tenant=tenant)


async def test_it_moves_to_another_log_and_outlasts_an_erasure(backend, tmp_path):
    here, file = f"sqlite:///{tmp_path}/first.db", tmp_path / "run.jsonl"
    async with Client(log=here) as client:
        await client.start(outer, id="a", tenant="acme")
        await Admin(client).hand_over("a", to=backend.log, namespace=backend.namespace, file=file)
    async with Runtime(outer, **backend.settings) as runtime:
        await Admin(runtime).import_run(file)
        assert (await runtime.run("a").result(30)).by == seen_for("acme")
        await runtime.run("a").erase()
        assert [run.id for run in await runtime.runs(tenant="acme")] == ["a::2", "a"]


async def test_schedules_and_the_sandbox_take_one():
    daily = Graph("daily", Seen)
    daily.chain(START, daily.compute(lambda s, ctx: {"by": [ctx.tenant]}, name="tell"), END)
    for tenant in "acme", "globex":
        daily.schedule("0 9 * * *", name=tenant, tenant=tenant)
    async with sandbox(daily, now=datetime(2030, 1, 1, 8, tzinfo=UTC)) as box:
        await box.skip("2h")
        [ticked] = await box.runs(tenant="globex")
        assert (await box.run(ticked.id).result(30)).by == ["globex"]
        assert (await (await box.start_at(daily, "tell", tenant="t")).result(30)).by == ["t"]


def test_a_script_takes_one(tmp_path):
    assert plait.run(outer, tenant="acme", log=f"sqlite:///{tmp_path}/l.db").by == seen_for("acme")


async def test_over_http(tmp_path):
    async with serving({"log": f"sqlite:///{tmp_path}/log.db"}) as api:
        assert (await api.settled("parent", "a", tenant="a&c=me"))["tenant"] == "a&c=me"
        await api.settled("refund", "n")
        page = await api.get("/api/v1/runs", tenant="a&c=me")
        assert [(run["id"], run["tenant"]) for run in page["runs"]] == [
            ("a::1", "a&c=me"),
            ("a", "a&c=me"),
        ]
        await api.post("/api/v1/runs", 409, graph="parent", id="a", tenant="globex")
        assert (await api.get(at("n")))["tenant"] is None


APP = """
    from typing import TypedDict
    from plait import END, START, Graph

    graph = Graph("hello", TypedDict("State", {"to": str}, total=False))
    graph.chain(START, graph.compute(lambda s, ctx: {"to": ctx.tenant + "!"}, name="greet"), END)
"""


def test_on_the_command_line(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    assert shell.json("plait run app.py --id a --tenant acme")["state"] == {"to": "acme!"}
    assert "another tenant" in shell("plait run app.py --id a --tenant globex", exits=2).stderr
    shell("plait start hello --id g --tenant globex")
    heading, line = shell("plait ls --tenant globex").stdout.splitlines()
    assert (heading.split()[1], line.split()[:2]) == ("TENANT", ["g", "globex"])
    shell("plait crashtest app.py --tenant acme")  # without one, its body raises
