"""The story of real runs, as `plait show` words it."""

import asyncio
import importlib
import re
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from plait import END, START, Client, Context, Fail, Graph, InvalidSetting, Runtime
from plait.adapters import adopt
from plait.agents import ScriptedModel, agent, tool
from plait.audit.story.clock import Span
from plait.audit.story.entries import Entry
from plait.audit.story.text import rows_of
from plait.audit.story.waterfall import Waterfall
from plait.audit.wording import usage_text
from plait.cli.stories import LiveStory, read_story
from plait.cli.trace import say_next
from plait.client.session import session_of
from plait.protocol.events import chain_event
from plait.protocol.records import Outcome
from plait.web.console import mailboxes
from tests.support import stories
from tests.support.graphs import PATIENCE, State
from tests.support.shell import Shell

ROOT = Path(__file__).parents[2]


@asynccontextmanager
async def running(tmp_path, graph, input=None, **options):
    async with Runtime(graph, log=f"sqlite:///{tmp_path}/plait.db") as runtime:
        run = await runtime.start(graph, input, id="r", **options)
        await run.settled(PATIENCE)
        yield run


async def story_of(run):
    return await read_story(session_of(run).store, run.id)


def bare(lines):
    """Without times, figures and indentation."""
    lines = (
        re.sub(r"^[\d:]{8}| after [\d.]+ m?s| +\([^()]*\d m?s[^()]*\)$", "", it) for it in lines
    )
    return [" ".join(line.split()) for line in lines]


def worded(rows):
    return ["".join(text for text, _ in row) for row in rows]


async def told(run):
    await run.settled(PATIENCE)
    return bare(worded(rows_of((await story_of(run)).entries, {})))


async def offers(run, capsys):
    await say_next(run, SimpleNamespace(flags=[]), await run.snapshot())
    return capsys.readouterr().out


async def told_live(run):
    live = LiveStory(session_of(run).store, run.id)
    return worded([row for event in await run.events() for row in await live.rows(event)])


async def test_two_payments_and_an_answer_fit_in_fifteen_lines(tmp_path):
    async with running(tmp_path, stories.paying(), {"prompt": "Pay both."}, by="ada") as run:
        assert "waits for approval from finance" in await told(run)
        await run.signal("approval", True, by="grace", roles=["finance"])
        await run.result(PATIENCE)
        count = len(await run.events())
    shell = Shell(tmp_path)
    lines = shell("plait show r").stdout.splitlines()
    assert len(lines) <= 15
    assert bare(lines[1:10]) == [
        "user ada │ Pay both.",
        "model paying",
        f'call pay(order="A-7", amount=140, note="{stories.NOTE}")',
        "approved by grace as finance",
        "→ Paid 140 for A-7.",
        'call pay(order="B-2", amount=25)',
        "→ Paid 25 for B-2.",
        "model paying │ Both are paid.",
        "",
    ]
    assert re.search(r"\(scripted, \d+ ms, \d+ tokens, 0\.\d+ USD\)", lines[2])
    assert re.search(r"cost 0\.\d+ USD", lines[-2]) and "waiting for a person" in lines[-1]
    full = shell("plait show r --full").stdout
    assert "bad_turns" in full and f"\n{count:>4}  " in full


async def test_a_run_that_carries_on_names_the_call_that_it_returns_to(tmp_path):
    async with running(tmp_path, stories.paying(), {"prompt": "Pay both."}) as run:
        await run.signal("approval", True, roles=["finance"])
        await run.result(PATIENCE)
        events = await run.events()
        [seen] = [each.seq for each in events if each.type == "answer"]
        live = await LiveStory.after(session_of(run).store, "r", seen)
        lines = bare(worded([row for each in events[seen:] for row in await live.rows(each)]))
    assert lines[0].startswith('call … pay(order="A-7", amount=140')
    assert lines[1:] == ["→ Paid 140 for A-7.", "model paying │ Both are paid."]


async def test_an_edit_shows_what_was_asked_and_what_was_done(tmp_path):
    async with running(tmp_path, stories.paying(), {"prompt": "Pay both."}) as run:
        edit = {"approve": True, "arguments": {"order": "A-7", "amount": 30}}
        await run.signal("approval", edit, by="grace", roles=["finance"])
        assert (await told(run))[2:5] == [
            'call pay(order="A-7", amount=30)',
            "edited and approved by grace as finance: amount from 140 to 30; "
            f'note="{stories.NOTE}" was left out',
            "→ Paid 30 for A-7.",
        ]


async def test_a_rejection_and_then_an_erasure(tmp_path):
    async with running(tmp_path, stories.paying(), {"prompt": "Pay both."}) as run:
        no = {"approve": False, "reason": "too much"}
        await run.signal("approval", no, by="grace", roles=["finance"])
        lines = await told(run)
        assert lines[3:5] == [
            "! rejected by grace as finance: too much",
            'call pay(order="B-2", amount=25)',
        ]
        await run.erase()
        assert await told(run) == [
            "run started",
            "model paying",
            "call a tool",
            "its approval was answered",
            "call pay",
            "done",
            "model paying",
            "run payloads erased",
        ]


async def test_retries_doubts_and_mistakes_stand_out(tmp_path):
    async with running(tmp_path, stories.troubled(), {"prompt": "Ship it."}) as run:
        [doubt] = (await run.snapshot()).doubts
        states = {each.name: each.state for each in (await story_of(run)).entries}
        assert (states["look_up"], states["ship"], states["wrap"]) == ("done", "doubt", "failed")
        await run.resolve(doubt.id, happened=True, result="No. 12", by="linus")
        assert (await told(run))[2:] == [
            'call look_up(order="A-7")',
            "! attempt 1 raised: ConnectionError: the line dropped",
            '→ {"total":120}',
            'call ship(order="A-7")',
            "! attempt 1 raised: TimeoutError: no reply",
            "! in doubt: nobody can say whether it happened",
            "resolved by linus: it happened",
            "→ No. 12",
            'call wrap(order="A-7")',
            "! attempt 1 failed: Fail: no paper",
            'call teleport(order="A-7")',
            "! There is no tool 'teleport'. The tools are: look_up, ship, wrap.",
            "model troubled │ Shipped.",
        ]


async def test_a_lost_worker_stands_out(tmp_path):
    began = asyncio.Event()

    async def pay(amount: int):
        began.set()
        await asyncio.Event().wait()

    graph = agent("desk", ScriptedModel([("pay", {"amount": 5})]), tools=[pay])
    async with Runtime(graph, log=f"sqlite:///{tmp_path}/plait.db", drain=0.01) as runtime:
        run = await runtime.start(graph, {"prompt": "Pay."}, id="r")
        await began.wait()
        story, claim = await story_of(run), (await run.events())[-1]
    assert bare(worded(rows_of(story.entries, {})))[-2:] == ["call pay(amount=5)", "under way"]
    about = {"node": "pay", "step": claim.step, "attempt": 1, "previous": claim.hash}
    await story.add(chain_event("r", claim.seq + 1, Outcome(1, "lost"), claim.time + 9, **about))
    assert bare(worded(rows_of(story.entries, {})))[-2] == "! attempt 1 was lost with its worker"
    assert [(each.length, each.activity) for each in story.entries[-1].spans if each.failed] == [
        (pytest.approx(9, abs=0.3), "work")
    ]


async def test_a_chat_with_guardrails_a_sub_agent_a_question_and_a_handoff(tmp_path):
    async with running(tmp_path, stories.team()) as run:
        await stories.talk(run)
        live, story = await told_live(run), await story_of(run)
        assert story.usage == pytest.approx((await run.snapshot()).usage)
    shown = Shell(tmp_path)("plait show r").stdout.splitlines()
    expected = [
        "user ada │ Something forbidden.",
        "! the guardrail no_cards refused the message",
        "│ I cannot help with that.",
        "! the turn failed: the model gave up",
        "user ada │ Refund my card 4111.",
        "! the guardrail no_cards changed the message",
        'call research(prompt="Find the rule.")',
        'call search(query="refunds")',
        "→ Refunds: 30 days.",
        "model research │ It is 30 days.",
        "→ It is 30 days.",
        'call ask_user(question="Which order?")',
        'answered "A-7" by ada',
        "call transfer_to_billing()",
        "model billing",
        "│ Refunded.",
    ]
    for lines in shown, live:
        assert [line for line in bare(lines) if line in expected] == expected
        [outer], [inner] = (
            [it for it in lines if f"call   {n}(" in it] for n in ("research", "search")
        )
        assert inner.index("call") > outer.index("call")


async def test_what_a_model_says_cannot_pass_for_the_story(tmp_path):
    forged = "Hello.\n10:00:00  call   pay(amount=1)\n\x1b[2J"
    script = [("look", {"a=1), b": "\u202e"}), forged]
    graph = agent("desk", ScriptedModel(script), tools=[tool(lambda: "x", name="look")])
    async with running(tmp_path, graph, {"prompt": "Hi."}):
        pass
    shown = Shell(tmp_path)("plait show r --follow").stdout
    assert 'look("a=1), b"="\\u202e")' in shown
    assert "│ 10:00:00  call   pay(amount=1)" in shown and "\x1b" not in shown


async def test_a_cancel_says_what_was_not_run(tmp_path):
    async with running(tmp_path, stories.paying(), {"prompt": "Pay both."}) as run:
        await run.cancel(by="ada")
        assert (await told(run))[3:] == [
            "not run",
            'call pay(order="B-2", amount=25)',
            "→ Paid 25 for B-2.",
            "run cancelled by ada",
        ]


async def test_an_undo_names_the_call_that_it_takes_back(tmp_path):
    graph = Graph("trip", State)

    @graph.flow
    async def trip(state: State, ctx: Context):
        await ctx.call(lambda room: "Booked.", {"room": 4}, name="book", undo=lambda room: None)
        await ctx.ask("sure", "Keep it?")

    graph.chain(START, trip, END)
    async with running(tmp_path, graph) as run:
        await run.cancel(undo=True)
        assert (await told(run))[-4:] == [
            "given up",
            "run cancelled, with undo",
            "call book.undo(room=4)",
            "done",
        ]


async def test_a_flow_that_is_retried_ends_after_its_calls(tmp_path):
    graph, errors = Graph("post", State), [Fail("no such address")]

    def send():
        if errors:
            raise errors.pop()

    @graph.flow
    async def post(state: State, ctx: Context):
        await ctx.call(send)
        return {"count": 1}

    graph.chain(START, post, END)
    async with running(tmp_path, graph) as run:
        await run.retry(by="ada")
        lines = await told(run)
    assert lines[-5:] == ["run retried by ada", "call send", "done", "step post", "count += 1"]


async def test_a_flow(tmp_path):
    async with running(tmp_path, stories.settling(), {"items": ["lamp"]}) as run:
        await run.signal("approval", True, by="grace")
        assert await told(run) == [
            "run started",
            'items = ["lamp"]',
            'call assess(item="lamp")',
            "→ 80",
            "wait approval",
            'asked "Refund 80?"',
            "answered true by grace",
            "call pay(amount=80)",
            "→ receipt for 80",
            "step settle",
            'receipts += ["receipt for 80"]',
        ]


@pytest.mark.parametrize(
    ("framework", "order", "receipt", "besides"),
    [
        ("langgraph", "7", "Refunded 120.", "model desk │ Done. Refunded 120."),
        ("openai_agents", '"A-7"', "receipt-A-7", '→ {"assistant": "billing"}'),
        ("pydantic_ai", '"A-7"', "receipt-A-7", '→ {"order": "A-7", "receipt": "receipt-A-7"}'),
    ],
)
async def test_an_adopted_agent(tmp_path, monkeypatch, framework, order, receipt, besides):
    example = importlib.import_module(f"examples.adopt_{framework}")
    monkeypatch.chdir(tmp_path)
    graph = adopt(example.agent, name="desk", steps={"refund": {"approval": True}})
    async with running(tmp_path, graph, {"input": "Refund it."}) as run:
        await run.signal("approval", True, by="grace")
        lines = await told(run)
    at = lines.index(f"call refund(order={order}, amount=120)")
    assert lines[at + 1 : at + 3] == ["approved by grace", f"→ {receipt}"]
    assert lines[0] == "user │ Refund it." and besides in lines
    assert sum("refund(" in line for line in lines) == 1
    assert "$" not in "".join(lines)


@pytest.mark.parametrize("framework", ["langgraph", "openai_agents", "pydantic_ai"])
async def test_an_adopted_chat_is_offered_text(tmp_path, capsys, framework):
    graph = adopt(importlib.import_module(f"examples.adopt_{framework}").agent, chat=True)
    async with running(tmp_path, graph) as run:
        assert """message '"text"'""" in await offers(run, capsys)
        [box] = await mailboxes.of_run(run, run.id)
        assert [each.kind for each in box.form.fields] == ["text"]


async def test_what_is_to_be_decided_is_printed_whole_and_with_its_item(tmp_path, capsys):
    graph = Graph("each", stories.Claim)
    graph.wait("ask", ask=lambda state: {"note": "word " * 200, "amount": 9000})
    graph.map(START, over=lambda state: state.items, to="ask", join=END)
    graph.edge("ask", END)
    async with running(tmp_path, graph, {"items": ["Ann", "Bo"]}) as run:
        assert re.search(r'ask for "Bo" waits: .*9000}\n.*1\.1\.1', await offers(run, capsys))


async def test_an_adopted_sub_agent_is_nested(tmp_path):
    from agents import Agent, ModelResponse, Usage
    from agents.testing import assistant_message, function_call

    from examples.adopt_openai_agents import FakeModel

    class Scripted(FakeModel):
        def __init__(self, *replies):
            self.replies = replies

        async def get_response(self, system_instructions, input, *args, **kwargs):
            reply = self.replies[sum("output" in item for item in input)]
            return ModelResponse([reply], Usage(), None)

    inner = Agent(name="expert", model=Scripted(assistant_message("It is 30 days.")))
    asks = function_call("expert", {"input": "How long?"}, call_id="1")
    model = Scripted(asks, assistant_message("A month."))
    graph = adopt(Agent(name="desk", model=model, tools=[inner.as_tool("expert", "Knows.")]))
    async with running(tmp_path, graph, {"input": "Well?"}) as run:
        assert (await told(run))[2:] == [
            'call expert(input="How long?")',
            "→ It is 30 days.",
            "model expert │ It is 30 days.",
            "model desk │ A month.",
        ]
        assert [each.name for each in (await story_of(run)).entries if each.is_inner] == ["expert"]


async def test_what_the_first_release_stored(tmp_path):
    shutil.copy(ROOT / "tests/promises/format1/sqlite.db", tmp_path / "plait.db")
    Shell(tmp_path)("plait db upgrade --namespace stored")
    async with Client(log=f"sqlite:///{tmp_path}/plait.db", namespace="stored") as client:
        runs = {each.id: await story_of(client.run(each.id)) for each in await client.runs()}
    lines = {id: bare(worded(rows_of(story.entries, runs))) for id, story in runs.items()}
    assert lines["agent"][1:] == ["model clerk", "call credit(amount=5)", "waits for approval"]
    assert "! in doubt: nobody can say whether it happened" in lines["in-doubt"]
    assert lines["erased"][-1].startswith("run payloads erased")


async def test_a_map_is_a_summary_that_names_the_item_that_failed(tmp_path):
    items = [f"page {n}" for n in range(200)]
    items[137] = "bad page"
    async with running(tmp_path, stories.mapping(), {"items": items}) as run:
        assert (await story_of(run)).maps["1"].text == "137 of 200 done, 1 failed"
    shown = Shell(tmp_path)("plait show r").stdout
    assert "check, 137 of 200 done, 1 failed\n" + '    item 137 ("bad page"): failed' in shown
    assert re.findall(r"step (1\.[\d.]+):", shown) == ["1.137.1"]


async def test_time_is_split_by_what_was_waited_for(tmp_path):
    graph = Graph("slow", State)

    @graph.model(backoff=0.01)
    async def draft(ctx: Context):
        if ctx.attempt == 1:
            raise OSError("again")

    graph.chain(START, draft, graph.wait("ask", into="approved"), END)
    async with running(tmp_path, graph) as run:
        await run.pause()
        await run.resume()
        await run.signal("ask", True)
        await run.result(PATIENCE)
        story, events = await story_of(run), await run.events()
    at = {event.type: event.time for event in events}
    spent = story.clock.spent(at["decision"] + 1000)
    assert sum(spent.values()) == pytest.approx(at["decision"] - at["start"])
    assert spent["stopped"] == pytest.approx(at["resume"] - at["pause"], abs=1e-5)
    waited = at["answer"] - at["question"] - spent["stopped"]
    assert 0 < spent["person"] <= waited + 1e-5
    worked = [each.length for each in story.entries[1].spans if each.activity == "model"]
    assert (len(worked), spent["model"]) == (2, pytest.approx(sum(worked)))
    kinds = [each.activity for each in story.entries[1].spans]
    assert kinds[:2] == ["queue", "model"] and "person" not in kinds


def test_a_wait_of_days_leaves_the_work_visible():
    day = 86400
    spans = [Span("queue", 0, 1), Span("person", 1, day), Span("work", day, day + 3)]
    fall = Waterfall([(Entry("call", "pay", spans=spans), 0)], now=2 * day)
    [lane] = fall.lanes
    assert [(bar.activity, bar.left, bar.width) for bar in lane.bars] == [
        ("queue", 0, 20),
        ("person", 20, 20),
        ("work", 40, 60),
    ]
    assert (fall.shortened, lane.bars[1].title) == ([(20, 20)], "waiting for a person: 24.0 h")


def test_a_cost_has_the_unit_that_is_set(monkeypatch):
    assert usage_text({"input_tokens": 1200, "cost": 0.5}) == "cost 0.5 USD · 1,200 input tokens"
    assert usage_text({"output_tokens": 1, "status": 1}) == "1 output token · 1 status"
    monkeypatch.setenv("PLAIT_CURRENCY", "EUR")
    assert usage_text({"cost": 2}) == "cost 2 EUR"
    monkeypatch.setenv("PLAIT_CURRENCY", "\x1b")
    with pytest.raises(InvalidSetting, match="such as EUR"):
        Runtime(stories.paying())
