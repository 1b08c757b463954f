import json
from base64 import b64decode
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Annotated, TypedDict
from xml.etree import ElementTree

import pytest
from pydantic import BaseModel, Field

from plait import (
    END,
    START,
    Client,
    Conflict,
    Context,
    Graph,
    InvalidValue,
    Runtime,
    append,
    sensitive,
)
from plait.agents import Price, ScriptedModel
from plait.audit.records.file_source import FileSource
from plait.audit.records.source import LogSource
from plait.audit.site.posts import Identity, identity
from plait.audit.site.record import folder_name
from plait.audit.site.site import publishing
from plait.client.session import session_of
from plait.graph.graph import programs_of
from plait.testing.crash.report import Boundary, CrashTrial, Report
from tests.support.graphs import PATIENCE, State
from tests.support.shell import Shell

SECRET = "hunter2-swordfish"
MARKUP = "<script>x</script><img src=x>\"'&]]>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.ids, self.links, self.text = set(), [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.ids += [value for name, value in attrs if name == "id"]
        self.links += [value for name, value in attrs if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def desk(state=State, name="desk", ask="approval"):
    """It puts `text` in a prompt, a reply, an error, a fact and a question."""
    graph = Graph(name, state)
    model = ScriptedModel(lambda r: r.messages[-1]["content"], name="echo-1", price=Price(1e3, 1e3))

    @graph.model(backoff=0.001)
    async def draft(state, ctx: Context):
        reply = await model(ctx, [{"role": "user", "content": f"about {state.text}"}])
        ctx.record(seen=state.text)
        if ctx.attempt == 1:
            raise RuntimeError(state.text)
        return {"notes": [reply.text]}

    graph.wait(ask, into="approved", ask=lambda s: f"Send {s.text}?")
    graph.chain(START, draft, ask)
    graph.edge(ask, END, when=lambda s: s.approved)
    graph.edge(ask, draft)
    return graph


def serving(tmp_path, graph, log="plait"):
    return Runtime(graph, log=f"sqlite:///{tmp_path}/{log}.db", drain=1)


async def parked(runtime, graph, text, id="r", **options):
    run = await runtime.start(graph, {"text": text}, id=id, **options)
    assert (await run.settled(PATIENCE)).status == "waiting"
    return run


async def publish(folder, runtime, *runs, reports=(), **options):
    with publishing(folder, **options) as site:
        for run in runs:
            await site.add(LogSource(session_of(runtime).store, run))
        for report in reports:
            site.add_crashtest(report)


def thread(folder, run="r", name="index.html"):
    return folder / "runs" / folder_name(run) / name


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def everything(folder):
    """Every byte of the site, and what the exports hold in base64."""
    found = list(files(folder).values())
    for export in folder.rglob("*.jsonl"):
        for line in map(json.loads, export.read_text().splitlines()):
            raw = line.get("bytes", {})
            found += map(b64decode, [raw] if isinstance(raw, str) else raw.values())
    return b"".join(found).decode(errors="replace")


def check_links(folder):
    pages = {path: Page(path) for path in folder.rglob("*.html")}
    for path, page in pages.items():
        for link in set(page.links) - {"data:,"}:
            name, _, anchor = link.partition("#")
            target = (path.parent / name).resolve() if name else path
            assert target.is_file()
            assert target.is_relative_to(folder)
            assert not anchor or anchor in pages[target].ids


def report(tmp_path, graph, problem):
    trial = CrashTrial(
        Boundary("after", "body", "", "1", "pay"), "failed", "", {}, {}, [], [problem]
    )
    path = tmp_path / "report.json"
    path.write_text(json.dumps(Report(graph, "completed", {}, {}, [], [], 1, [trial]).as_json()))
    return path


async def test_a_run_that_grows_gains_posts_and_others_stay(tmp_path):
    site, graph = tmp_path / "site", desk()
    async with serving(tmp_path, graph) as runtime:
        run = await parked(runtime, graph, "hello")
        await parked(runtime, graph, "hi", id="other")
        await publish(site, runtime, "r", "other", title="Desk", base_url="https://example.org/x")
        before, other = thread(site).read_text(), thread(site, "other").read_bytes()
        ids = {e.text for e in ElementTree.parse(site / "feed.xml").findall(".//{*}id")}
        await run.signal("approval", True, by="finance")
        await run.result(PATIENCE)
        await publish(site, runtime, "r")
        count = len(await run.events())
    page = Page(thread(site))
    assert page.ids == [str(n + 1) for n in range(count)]
    assert (
        before[before.index("<article") : before.rindex("</article>")] in thread(site).read_text()
    )
    for said in "finance stated", "echo-1 stated", 'notes += ["about hello"]', "cost 0.004":
        assert said in page.text
    assert thread(site, "other").read_bytes() == other
    edges = ElementTree.parse(thread(site, name="graph.svg")).findall("{*}g[@class='edge']")
    assert ["".join(edge.itertext()) for edge in edges] == ["otherwise"]
    feed = ElementTree.parse(site / "feed.xml")
    assert {each.text for each in feed.findall(".//{*}id")} == ids
    assert len(ids) == 3
    assert feed.findtext("{*}title") == "Desk"
    assert all(
        e.get("href").startswith("https://example.org/x/") for e in feed.findall(".//{*}link")
    )
    check_links(site)


async def test_only_a_true_mark_authenticates(tmp_path):
    async with serving(tmp_path, graph := desk()) as runtime:
        event = (await (await parked(runtime, graph, "")).events())[0]
    assert identity(event, {"by": "a", "authenticated": True}) == Identity("person", "a", True)
    assert not identity(event, {"by": "a", "authenticated": "yes"}).authenticated
    assert not identity(event, {"facts": {"model": "m", "authenticated": True}}).authenticated


async def test_long_runs_are_paged_and_children_linked(tmp_path):
    child = Graph("child", State)
    child.chain(START, child.compute(lambda: {"count": 1}, name="more"))
    child.edge("more", "more", when=lambda s: s.count < 70)
    child.edge("more", END)
    graph = Graph("parent", State)
    graph.chain(START, graph.child("inner", child), END)
    site = tmp_path / "site"
    async with serving(tmp_path, graph) as runtime:
        await (await runtime.start(graph, id="r")).result(PATIENCE)
        await publish(site, runtime, "r")
        with pytest.raises(InvalidValue, match="Publish 'r'"):
            await publish(site, runtime, "r::1")
    assert f"../{folder_name('r::1')}/index.html" in Page(thread(site)).links
    assert Page(thread(site, "r::1")).ids[-1] == "200"
    assert Page(thread(site, "r::1", "2.html")).ids[0] == "201"
    check_links(site)


async def test_markup_stays_text_and_any_id_has_its_own_folder(tmp_path):
    site, graph = tmp_path / "site", desk(name=MARKUP, ask=MARKUP)
    ids = [MARKUP, "../..", "A", "a", "語" * 200]
    async with serving(tmp_path, graph) as runtime:
        for id in ids:
            await parked(runtime, graph, MARKUP + "\x1b\u202e", id=id, by=MARKUP)
        reports = [report(tmp_path, MARKUP, MARKUP + "\0")]
        await publish(site, runtime, *ids, title=MARKUP, reports=reports)
    assert len(list((site / "runs").iterdir())) == len(ids)
    for path in site.rglob("*.*ml"), site.rglob("*.svg"):
        for each in path:
            page = Page(each)
            assert not page.tags & {"script", "img"}
            assert not set(page.text) & set("\0\x1b\u202e")
            assert MARKUP in page.text
            if each.suffix != ".html":
                ElementTree.parse(each)
    check_links(site)


async def test_a_contradiction_is_refused_and_changes_nothing(tmp_path):
    site, early, graph = tmp_path / "site", tmp_path / "early", desk()
    async with serving(tmp_path, graph) as runtime:
        run = await parked(runtime, graph, "one")
        await publish(early, runtime, "r")
        await run.pause()
        await publish(site, runtime, "r")
    before = files(site)
    with pytest.raises(Conflict, match="ends before"), publishing(site) as again:
        await again.add(FileSource(thread(early, name="export.jsonl")))
    async with serving(tmp_path, graph, "another") as runtime:
        await parked(runtime, graph, "new", id="new")
        await (await parked(runtime, graph, "two")).pause()
        with pytest.raises(Conflict, match="contradicts"):
            await publish(site, runtime, "new", "r")
    assert files(site) == before


@pytest.mark.parametrize("how", ["flag", "erasure"])
async def test_what_is_withheld_is_removed_and_stays_so(tmp_path, how):
    site, graph = tmp_path / "site", desk()
    async with serving(tmp_path, graph) as runtime:
        run = await parked(runtime, graph, SECRET)
        await run.signal("approval", True, by=SECRET)
        await run.result(PATIENCE)
        await publish(site, runtime, "r", reports=[report(tmp_path, "desk", SECRET)])
        assert SECRET in everything(site)
        if how == "erasure":
            await run.erase()
        for payloads in how != "flag", True:
            await publish(site, runtime, "r", payloads=payloads)
            assert SECRET not in everything(site)
    assert ("were erased" if how == "erasure" else "no payloads") in Page(thread(site)).text
    assert ("erased" in Page(thread(site)).text) == (how == "erasure")


class Card(BaseModel):
    default: str = Field(SECRET, examples=[SECRET])


class Private(State):
    text: Annotated[str, sensitive] = SECRET
    card: Annotated[Card, sensitive] = Card()


async def test_nothing_leaks_from_a_sensitive_run_and_its_export_verifies(tmp_path):
    child = desk(Private)
    graph = Graph("parent", State)
    graph.wait("gate")
    graph.child("inner", child, input=lambda s: {"text": s.text})
    graph.chain(START, "gate")
    graph.edge("gate", "inner", when=lambda s: s.text == "hunter2-swordfish")
    graph.edge("gate", END)
    graph.edge("inner", END)
    site = tmp_path / "site"
    async with serving(tmp_path, graph) as runtime:
        run = await parked(runtime, graph, SECRET, labels={"who": SECRET}, reason=SECRET)
        await publish(site, runtime, "r")  # before the child that has the field exists
        assert SECRET not in everything(site)
        await run.signal("gate", id=SECRET, by=SECRET)
        assert SECRET in (await run.settled(PATIENCE)).waits[0].question
    shell = Shell(tmp_path)
    assert "sensitive field" in shell("plait publish r -o site").stdout
    assert SECRET not in everything(site)
    assert "marked sensitive" in Page(thread(site, "r::2")).text
    shell(f"plait verify {thread(site, name='export.jsonl')}")


async def test_a_client_without_the_code_still_gets_the_hidden_defaults(tmp_path):
    async with (
        serving(tmp_path, desk(Private)),
        Client(log=f"sqlite:///{tmp_path}/plait.db") as client,
    ):
        snapshot = await (await client.start("desk")).settled(PATIENCE)
    assert snapshot.waits[0].question == f"Send {SECRET}?"


async def test_a_site_can_drop_payloads_by_its_own_export(tmp_path):
    site = tmp_path / "site"
    async with serving(tmp_path, graph := desk()) as runtime:
        await parked(runtime, graph, SECRET)
        await publish(site, runtime, "r")
    with publishing(site, payloads=False) as again:
        await again.add(FileSource(thread(site, name="export.jsonl")))
    assert SECRET not in everything(site)


def test_the_marker_is_found_at_any_depth():
    @dataclass
    class Inner:
        pin: Annotated[int, sensitive] | None

    class Middle(BaseModel):
        inner: dict[str, Inner]
        more: list["Middle"] = []

    class Outer(TypedDict):
        plain: Card
        deep: list[Middle]
        notes: Annotated[list[str], append, sensitive]

    def shape(state):
        graph = Graph("g", state)
        graph.chain(START, graph.wait("w"), END)
        return programs_of([graph])[0].shape

    assert shape(Outer)["sensitive"] == ["deep", "notes"]
    assert shape(Outer)["reducers"]["notes"] == "append"
    assert "default" in shape(Private)["state"]["$defs"]["Card"]["properties"]
    assert "sensitive" not in shape(State)


async def test_bad_input_is_refused(tmp_path):
    site, mine = tmp_path / "site", tmp_path / "index.html"
    mine.write_text("mine")
    for folder, options, said in [
        (tmp_path, {}, "not empty"),
        (mine, {}, "Cannot publish"),
        (site, {"base_url": "javascript:x"}, "--base-url"),
        (site, {"title": ""}, "--title"),
        (site, {"reports": [mine]}, "not a crash test"),
        (site, {"reports": [tmp_path / "none"]}, "Cannot read"),
    ]:
        with pytest.raises(InvalidValue, match=said):
            await publish(folder, None, **options)
        assert list(tmp_path.iterdir()) == [mine]
    with publishing(site), pytest.raises(Conflict, match="Another process"):
        await publish(site, None)
    (site / "plait-site.json").write_text("{")
    with pytest.raises(InvalidValue, match="damaged"):
        await publish(site, None)
