"""A long run reloads from its checkpoint."""

from plait import END, START, Graph
from plait.machine.fold import Fold
from plait.store import fold_cache as history
from tests.support.graphs import PATIENCE, State, serve, settle

ITEMS = 2500  # two events each: enough for a checkpoint at the real thresholds


async def test_a_new_runtime_goes_on_from_a_checkpoint_taken_among_strands(backend, monkeypatch):
    graph = Graph("long", State)
    graph.wait("ask", into="notes")

    @graph.compute
    async def work(state, ctx):
        return {"notes": [str(ctx.item)]}

    graph.map(START, over=lambda: range(ITEMS), to=work, join=END, concurrency=200)
    graph.edge(work, "ask", when=lambda s, item: item == 0)
    graph.edge(work, END)
    graph.edge("ask", END)
    async with serve(backend, graph) as runtime:
        run = await runtime.start(graph)
        parked = await run.settled(4 * PATIENCE)

    folded, apply = [], Fold.apply
    monkeypatch.setattr(Fold, "apply", lambda f, event: (folded.append(event.seq), apply(f, event)))
    async with serve(backend, graph) as runtime:
        run = runtime.run(run.id)
        assert await run.snapshot() == parked
        assert 3 * history.PAGE not in folded and parked.seq > 3 * history.PAGE
        await run.signal("ask", ["yes"])
        assert (await run.result(PATIENCE)).notes == ["0", "yes", *map(str, range(1, ITEMS))]


async def test_max_steps_counts_each_strand_alone(backend):
    graph = Graph("bounded", State, max_steps=3)
    graph.compute(lambda: {"count": 1}, name="tick")
    graph.map(START, over=lambda s: [int(s.text)] * 4, to="tick", join=END)
    graph.edge("tick", "tick", when=lambda s, item: s.count < item)
    graph.edge("tick", END)
    async with serve(backend, graph) as runtime:
        assert (await settle(runtime, graph, {"text": "3"}))[1].state["count"] == 12
        assert "max_steps" in (await settle(runtime, graph, {"text": "4"}))[1].error
