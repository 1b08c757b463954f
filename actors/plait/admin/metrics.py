"""The Prometheus metrics that are read from the log and the broker when they are asked for."""

from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Final

from plait.admin.status import Status, read_status
from plait.dispatch.connection import Connection
from plait.extras import require

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
_OF_QUEUES: Final = {
    "scheduled": ("plait_backlog_steps", "Steps that wait for a worker, or runs for a router."),
    "claimed": ("plait_claimed_steps", "Steps under way."),
    "oldest_age": ("plait_backlog_age_seconds", "How long the oldest of the backlog has waited."),
}


async def render_metrics(connection: Connection) -> bytes:
    """Every process gives the same figures, so aggregate them with `max`."""
    prometheus = require("prometheus_client", "metrics")
    status = await read_status(connection, by_tenant=False)
    return bytes(prometheus.generate_latest(SimpleNamespace(collect=lambda: _gauges(status))))


def _gauges(status: Status) -> Iterator[Any]:
    family = require("prometheus_client.core", "metrics").GaugeMetricFamily

    def gauge(name: str, help: str, labels: str, samples: dict[Any, Any]) -> Any:
        made = family(name, help, labels=labels.split())
        for values, value in samples.items():
            made.add_metric(values, value)
        return made

    queues = status.queues
    for field, (name, help) in _OF_QUEUES.items():
        samples = {(q.name, q.graph, q.role, q.pool): getattr(q, field) for q in queues}
        yield gauge(name, help, "queue graph role pool", samples)
    consumers = {(queue.name,): queue.consumers for queue in queues}
    yield gauge("plait_queue_consumers", "Live processes that serve it.", "queue", consumers)

    lag: dict[tuple[str], float] = {}
    doubts = Counter[tuple[str]]()
    for queue in queues:
        doubts[queue.graph,] += queue.doubts
        if queue.role == "router":
            lag[queue.graph,] = max(lag.get((queue.graph,), 0.0), queue.oldest_age)
    yield gauge("plait_router_lag_seconds", "The longest wait for a decision.", "graph", lag)
    yield gauge("plait_doubts", "Steps in doubt.", "graph", doubts)
    if status.dead_letters is not None:
        yield gauge("plait_dead_letters", "Messages set aside.", "", {(): status.dead_letters})
