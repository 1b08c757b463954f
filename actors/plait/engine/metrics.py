"""The Prometheus metrics of one process.

Labels come from declared graphs, but for the names of calls, of which only so many are kept.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Final

from plait.extras import require
from plait.graph.nodes import WorkSpec
from plait.graph.program import Program
from plait.hooks import BodyCall, Changes
from plait.machine.rows import ENDS, RunRow
from plait.protocol.events import Event
from plait.protocol.names import flow_of
from plait.protocol.records import Claim, Outcome
from plait.protocol.usage import is_provisional

_BUCKETS: Final = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_TOKENS: Final = ("input", "output", "cache_read", "cache_write")
_RESULTS: Final = ("success", "fail", "yielded")
_BODY_RESULTS: Final = ("retry", "error", "invalid", "timeout", "interrupted", "lost", "unstarted")
_MAX_CLAIMS: Final = 100_000
MAX_CALL_NAMES: Final = 100  # for each graph; a flow may make its names from data
_OTHER: Final = "(other)"


class Metrics:
    """It counts what this process commits, so sums over processes count nothing twice."""

    def __init__(self, programs: Iterable[Program]) -> None:
        self._prometheus = prometheus = require("prometheus_client", "metrics")
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> Any:
            return prometheus.Counter(name, help, ["graph", *labels], registry=registry)

        self._attempts = counter("plait_attempts", "Attempts that ended.", "node", "result")
        self._retries = counter("plait_retries", "Attempts after a step's first.", "node")
        self._tokens = counter("plait_tokens", "Tokens that models used.", "type")
        self._ended = counter("plait_runs_ended", "Runs that ended, children too.", "status")
        self._seconds = prometheus.Histogram(
            "plait_step_seconds",
            "From an attempt's claim to its outcome.",
            ["graph", "node", "kind"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._programs = {(each.name, each.version): each for each in programs}
        self._claimed: dict[tuple[str, str | None, int], float] = {}
        self._call_names = defaultdict[str, set[str]](set)
        self._call_kinds: dict[tuple[str, str | None], str] = {}  # of those under way here
        for program in self._programs.values():
            self._start_at_zero(program)

    def _start_at_zero(self, program: Program) -> None:
        """Prometheus sees no increase in a series whose first sample is already 1."""
        for status in ENDS:
            self._ended.labels(program.name, status)
        for type in _TOKENS:
            self._tokens.labels(program.name, type)
        for name, node in program.nodes.items():
            self._start_node(program.name, name, has_body=isinstance(node, WorkSpec))

    def _start_node(self, graph: str, name: str, *, has_body: bool) -> None:
        self._retries.labels(graph, name)
        for result in _RESULTS + (_BODY_RESULTS if has_body else ()):
            self._attempts.labels(graph, name, result)

    def _label(self, graph: str, event: Event) -> str:
        name = event.node or ""
        if flow_of(event.step or "") and name not in (known := self._call_names[graph]):
            name = name if len(known) < MAX_CALL_NAMES else _OTHER
            known.add(name)
            self._start_node(graph, name, has_body=event.type == "claim")
        return name

    def on_body(self, call: BodyCall) -> None:
        """A call's kind is in no event that its worker commits."""
        if flow_of(call.step) and not call.check:
            _remember(self._call_kinds, (call.run, call.step), call.kind)

    def render(self) -> bytes:
        return bytes(self._prometheus.generate_latest(self._registry))

    def on_commit(self, changes: Changes) -> None:
        runs = {run.id: run for run in changes.runs}
        copied = {event.run for event in changes.events if event.type in ("fork", "arrival")}
        for run, end in changes.ended:
            self._ended.labels(run.graph, end).inc()
        for event in changes.events:
            if not isinstance(record := event.record, Claim | Outcome) or record.check:
                continue
            if event.run in copied or event.run not in runs:
                continue
            run, key = runs[event.run], (event.run, event.step, record.turn)
            node = self._label(run.graph, event)
            if isinstance(record, Outcome):
                self._attempts.labels(run.graph, node, record.result).inc()
                self._count_outcome(run, event, node, self._claimed.pop(key, None))
                continue
            _remember(self._claimed, key, event.time)
            if (event.attempt or 1) > 1:
                self._retries.labels(run.graph, node).inc()

    def _count_outcome(self, run: RunRow, event: Event, node: str, claimed: float | None) -> None:
        program = self._programs.get((run.graph, run.version))
        kind = self._call_kinds.pop((run.id, event.step), None)
        if not flow_of(event.step or "") and program and node in program.nodes:
            kind = program.nodes[node].kind
        if claimed is not None and kind:
            self._seconds.labels(run.graph, node, kind).observe(max(0.0, event.time - claimed))
        # Most payloads need no decoding. A counter cannot take back what a late result replaces.
        if b"usage" in event.payload_bytes and not is_provisional(event):
            for type, count in tokens_used(event.payload.get("facts", {})).items():
                self._tokens.labels(run.graph, type).inc(count)


def _remember(open_ones: dict[Any, Any], key: object, value: object) -> None:
    open_ones[key] = value
    if len(open_ones) > _MAX_CLAIMS:  # an erased run's outcome never comes
        del open_ones[next(iter(open_ones))]


def tokens_used(facts: Mapping[str, Any]) -> dict[str, int]:
    """A body may record anything at all as its `usage`."""
    if not isinstance(usage := facts.get("usage"), dict):
        return {}
    counts = {name: usage.get(f"{name}_tokens") for name in _TOKENS}
    return {name: n for name, n in counts.items() if type(n) is int and 0 < n < 1 << 53}
