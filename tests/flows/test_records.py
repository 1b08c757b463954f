"""A flow's record: shown, signed, encrypted, moved, published, erased and pruned."""

import json
from pathlib import Path

from plait import END, START, Client, Graph, Retry, Runtime
from plait.admin import Admin
from plait.audit.blame import blame
from plait.audit.records.file_source import FileSource
from plait.store.encryption.key_file import new_key, write_keys
from schemas import verify as independent
from tests.schemas.contract import EXPORT, flaws
from tests.support.flows import Note, flow_graph
from tests.support.sealed import Key, exported, verify_file
from tests.support.shell import Shell, offered
from tests.support.tables import Table
from tests.support.waiting import until

SECRET = "731942"
APP = f"""
    from typing import Annotated
    from pydantic import BaseModel
    from plait import END, START, Graph, sensitive

    class Offer(BaseModel):
        salary: Annotated[int, sensitive] = {SECRET}
        receipt: str = ""

    def pay(amount: int) -> str:
        raise ConnectionError("the bank hung up")

    graph = Graph("hire", Offer)

    @graph.flow
    async def hire(state, ctx):
        amount = await ctx.call(lambda salary: salary, {{"salary": state.salary}}, name="assess")
        await ctx.ask("approval", amount, answer=bool, allow="finance")
        return {{"receipt": await ctx.call(pay, {{"amount": amount}})}}

    graph.chain(START, hire, END)
"""


def holding(folder: Path) -> set[str]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.name for file in files if SECRET.encode() in file.read_bytes()}


def test_the_offered_commands_finish_a_flow_whose_values_stay_private(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    shell.write("new.py", APP.replace('"salary": state.salary', '"salary": state.salary + 1'))
    signal, carry_on = offered(shell("plait run app.py --id r").stdout)
    for command in "plait check new.py", "plait replay --against new.py":
        said = shell(command, exits=1)
        assert "hire" in said.stdout and SECRET[:-1] not in said.stdout + said.stderr
    full = shell("plait replay r --against new.py --full", exits=1).stdout
    assert "assess(salary=731942), and the code now asks for assess(salary=731943)" in full

    shell(signal)
    happened, _, _ = offered(shell(carry_on, exits=3).stdout)
    shell(happened.replace('"text"', f'"R-{SECRET}"'))
    assert f'receipt = "R-{SECRET}"' in shell(carry_on).stdout
    story = shell("plait show r").stdout
    told = ["call   assess(", f"→ {SECRET}", f"pay(amount={SECRET})", "step   hire"]
    assert sorted(told, key=story.index) == told
    assert "hire<br>flow" in shell("plait graph app.py").stdout
    shell("plait publish r -o site")
    assert "calls pay (tool)" in next(tmp_path.glob("site/runs/*/index.html")).read_text()
    assert not holding(tmp_path / "site")


async def test_a_sealed_and_encrypted_flow_moves_to_another_log_and_is_erased_there(tmp_path):
    graph, paid = Graph("notes", Note), []
    graph.limit("pay", concurrency=1)

    async def pay(name: str) -> str:
        paid.append(name)
        return name

    @graph.flow
    async def settle(state, ctx):
        options = {"attempts": 2, "backoff": 2, "reconcile": lambda: None, "undo": lambda: None}
        first = await ctx.call(pay, {"name": state.given}, id=state.given, **options)
        await ctx.sleep(0)
        return {"out": await ctx.call(pay, {"name": first + await ctx.ask("more", answer=str)})}

    graph.chain(START, settle, END)
    key, file = Key(tmp_path / "signing"), tmp_path / "moved.jsonl"
    write_keys(str(tmp_path / "keys"), [new_key()], replace=False)
    here, there = (
        {"log": f"sqlite:///{tmp_path / name}", "encryption_key": str(tmp_path / "keys")}
        for name in ("here.db", "there.db")
    )
    async with Runtime(graph, signing_key=key.path, **there) as new:
        async with Runtime(graph, signing_key=key.path, **here) as old:
            run = await old.start(graph, {"given": SECRET}, id="r")

            async def asks():
                return [wait for wait in (await run.snapshot()).waits if wait.name == "more"]

            await until(asks)
            await Admin(old).hand_over("r", to=there["log"], file=file)
        await Admin(new).import_run(file)
        await new.run("r").signal("more", "!")
        assert (await new.run("r").result(30)).out == f"{SECRET}!"

        async def sealed():
            return (await new.run("r").events())[-1].type == "seal"

        await until(sealed)
    assert paid == [SECRET, f"{SECRET}!"]
    assert holding(tmp_path) == {file.name}

    async with Client(**there) as client:
        for erased in False, True:
            if erased:
                await Admin(client).erase("r")
            lines = await exported(client, "r")
            file.write_text("".join(lines))
            assert not flaws(EXPORT, *map(json.loads, lines))
            assert (await verify_file(file, key)).ok
            assert independent.verify(map(str.encode, lines), [key.public])["r"].sealed
            assert (SECRET in file.read_text()) != erased
            if not erased:
                assert (await blame(FileSource(file), "out")).writes[-1].node == "settle"
        assert (await client.run("r").snapshot()).path == ["pay", "sleep", "more", "pay", "settle"]
        assert await Admin(client).prune(0) == 1
        assert not await client.runs()


async def test_a_transactional_call_commits_with_its_result(backend):
    table = await Table(backend).create()

    async def book(guest: str, ctx) -> int:
        await ctx.db.execute(table.insert, f"{guest} {ctx.attempt}")
        if ctx.attempt == 1:
            raise Retry(after=0.001)
        return ctx.attempt

    async def stay(state, ctx):
        async def closure():  # it has the flow's ctx
            await ctx.db.execute(table.insert, "closure")

        await ctx.call(closure, transactional=True)
        return {"out": await ctx.call(book, {"guest": "ada"}, transactional=True)}

    graph = flow_graph(stay)
    async with Runtime(graph, **backend.settings) as runtime:
        assert (await (await runtime.start(graph)).result(30)).out == 2
    assert await table.entries() == ["ada 2", "closure"]
