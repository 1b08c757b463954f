"""Calls in metrics, spans and the status."""

from prometheus_client.parser import text_string_to_metric_families

from plait import Runtime
from plait.admin import Admin
from plait.client.session import session_of
from plait.engine import metrics
from plait.graph.graph import programs_of
from tests.services.test_tracing import record
from tests.support.flows import flow_graph


async def test_calls_are_named_and_only_so_many_names_become_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_CALL_NAMES", 3)

    async def think(secret, ctx):
        ctx.record(usage={"input_tokens": 7})
        return secret

    async def drop():
        raise ConnectionError

    async def work(state, ctx):
        await ctx.call(think, {"secret": "plover"}, kind="model")
        for n in range(5):
            await ctx.call(lambda: None, name=f"tool{n}")
        await ctx.call(drop, pool="bank")

    graph, spans = flow_graph(work, pools=["bank"]), record(monkeypatch)
    runtime = Runtime(graph, log=f"sqlite:///{tmp_path / 'plait.db'}")
    meter, hooks = metrics.Metrics(programs_of([graph])), session_of(runtime).hooks
    hooks.after_commit.append(meter.on_commit)
    hooks.before_body.append(meter.on_body)
    async with runtime:
        assert (await (await runtime.start(graph)).settled(30)).status == "in_doubt"
        queues = (await Admin(runtime).status()).queues
    assert [(each.role, each.pool) for each in queues if each.doubts] == [("tool", "bank")]

    families = text_string_to_metric_families(meter.render().decode())
    samples = [sample for family in families for sample in family.samples]
    timed = {
        (each.labels["node"], each.labels["kind"]): each.value
        for each in samples
        if each.name == "plait_step_seconds_count"
    }
    named = {("think", "model"): 1, ("tool0", "tool"): 1, ("tool1", "tool"): 1}
    assert timed == named | {("(other)", "tool"): 4}
    nodes = {each.labels["node"] for each in samples if "node" in each.labels}
    assert nodes == {"work", "think", "tool0", "tool1", "(other)"}
    assert sum(each.value for each in samples if each.name == "plait_tokens_total") == 7

    first, *_, last = spans()
    assert (first.name, first.attributes["plait.step"]) == ("model think", "1~1")
    assert (last.name, last.attributes["plait.result"]) == ("execute_tool drop", "error")
    assert not any("plover" in span.to_json() for span in spans())
