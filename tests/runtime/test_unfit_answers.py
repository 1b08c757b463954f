"""An answer that only the graph's own validators refuse is sent back, and enters no state."""

from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, create_model, model_validator

from plait import END, START, Client, Graph, InvalidValue, NotWaiting, append, local
from plait.admin.doctor import examine_all
from plait.audit.blame import blame
from plait.audit.records.source import LogSource
from plait.client.session import session_of
from tests.support.graphs import reaches, serve, settle

GOOD, BAD = ({"leave": "2030-05-10", "back": f"2030-05-{day}"} for day in (20, "01"))


class Dates(BaseModel):
    leave: date
    back: date

    @model_validator(mode="after")
    def in_order(self):
        if self.back < self.leave:
            raise ValueError("the return is before the departure")
        return self


def polite(text):
    assert text != "rude", "that is rude"
    return text


class Trip(BaseModel):
    dates: Dates | None = None
    said: Annotated[list[Annotated[str, AfterValidator(polite)]], append] = []


def booking(version="1"):
    graph = Graph("trip", Trip, version=version)
    graph.chain(START, graph.wait("dates", into="dates", ask="When?", timeout="1h"), END)
    return graph


async def test_the_question_opens_again_with_the_problem(backend):
    async with serve(backend, graph := booking()) as runtime, Client(**backend.settings) as client:
        run, first = await settle(runtime, graph)
        with pytest.raises(InvalidValue, match="before the departure"):
            await run.signal("dates", BAD)
        await client.run(run.id).signal("dates", BAD, by="ann")
        [asked], [again] = first.waits, (await run.settled()).waits
        assert "before the departure" in again.problem
        assert (again.step, again.question, again.deadline) == ("1", "When?", asked.deadline)
        for event in await run.events():
            assert (await run.snapshot(at=event.seq)).state["dates"] is None

        await client.run(run.id).signal("dates", GOOD, by="bo")
        assert (await run.result()).dates == Dates(**GOOD)
        log = session_of(runtime).store
        writes = (await blame(LogSource(log, run.id), "dates")).writes[1:]
        assert [(each.by, each.fate) for each in writes] == [
            ("ann", "not_applied"),
            ("bo", "stands"),
        ]
        assert not await examine_all(log)


async def test_an_answer_that_waits_to_be_checked_survives_a_fork_and_a_migration(backend):
    async with serve(backend, graph := booking()) as runtime:
        run, _ = await settle(runtime, graph)
    async with Client(**backend.settings) as client:
        await (run := client.run(run.id)).signal("dates", GOOD)
        with pytest.raises(NotWaiting):
            await run.signal("dates", GOOD)
        fork = await run.fork(at=(await run.snapshot()).seq)
        await run.migrate(newer := booking("2"), state=dict)
    async with serve(backend, graph, newer) as runtime:
        for each in run, fork:
            assert (await runtime.run(each.id).result(30)).dates == Dates(**GOOD)


async def test_a_mailbox_and_a_drain_leave_out_what_does_not_fit(backend):
    graph = Graph("chat", Trip)
    graph.wait("inbox", into="said", mailbox=True, item=True)
    graph.chain(START, "inbox", graph.wait("go"), graph.drain("rest", mailbox="inbox"), END)
    async with serve(backend, graph) as runtime, Client(**backend.settings) as client:
        run = client.run((await settle(runtime, graph))[0].id)
        await run.signal("inbox", "rude")
        assert "that is rude" in (await run.settled()).waits[0].problem
        for text in "hello", "one", "rude", "two":
            await run.signal("inbox", text)
        await reaches(run, lambda snapshot: [wait.name for wait in snapshot.waits] == ["go"])
        await run.signal("go")
        assert (await run.result())["said"] == ["hello", "one", "two"]


class Documents(BaseModel):
    got: Annotated[str, local] = ""
    out: Annotated[list[str], append] = []


async def test_a_signal_to_a_mailbox_goes_to_the_step_that_it_names(backend):
    graph = Graph("documents", Documents)
    graph.wait("done", into="got", mailbox=True, ask=lambda state, item: item)
    graph.compute(lambda state, ctx: {"out": [f"{ctx.item}: {state.got}"]}, name="keep")
    graph.map(START, over=lambda: ["A", "B"], to="done", join=END)
    graph.chain("done", "keep", END)
    async with serve(backend, graph) as runtime:
        run, snapshot = await settle(runtime, graph)
        steps = {wait.question: wait.step for wait in snapshot.waits}
        for _ in range(2):
            await run.signal("done", "b", step=steps["B"], id="once")
        for absent in steps["B"], "no-such-step", "9::1":
            with pytest.raises(NotWaiting, match=absent):
                await run.signal("done", "x", step=absent)
        await run.signal("done", "a", step=steps["A"])
        assert (await run.result()).out == ["A: a", "B: b"]


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Annotated[str, Field(pattern=r"^\d+$")], "12\n"),
        (dict[Annotated[str, Field(pattern="^a$")], bool], {"b": True}),
        (int, 1e30),
    ],
)
async def test_where_json_schema_is_laxer_than_pydantic_the_code_decides(backend, hint, value):
    graph = Graph("form", create_model("Form", answer=(hint | None, None)))
    graph.chain(START, graph.wait("ask", into="answer"), END)
    async with serve(backend, graph) as runtime, Client(**backend.settings) as client:
        run, _ = await settle(runtime, graph)
        await client.run(run.id).signal("ask", value)
        snapshot = await run.settled()
    assert snapshot.waits[0].problem and snapshot.state["answer"] is None
