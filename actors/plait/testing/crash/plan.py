"""What to test. Given by names, it can be sent to a fresh interpreter."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from plait.apps import load_app
from plait.client.files import check_paths
from plait.graph.graph import Graph, programs_of
from plait.graph.nodes import WorkSpec
from plait.protocol.errors import InvalidSetting
from plait.protocol.names import check_tenant
from plait.protocol.shape import has_flow, has_sensitive

Function = Callable[[], Any] | str | None


@dataclass(frozen=True)
class CrashPlan:
    app: Graph[Any] | str
    input: object
    answers: list[tuple[str, Any]]
    effects: Function
    deps: Function
    setup: Function
    tenant: str | None = None
    files: tuple[str, ...] = ()
    shared_commits: bool = False

    @property
    def graph(self) -> Graph[Any]:
        return load_app(self.app).main if isinstance(self.app, str) else self.app

    @property
    def sensitive(self) -> bool:
        return has_sensitive(programs_of([self.graph])[0].shape)

    def check(self) -> None:
        check_tenant(self.tenant)
        check_paths([self.input, *(value for _, value in self.answers)], self.files)
        programs = programs_of([self.graph])
        waits = {
            name
            for program in programs
            for name, node in program.nodes.items()
            if not isinstance(node, WorkSpec) and node.kind == "wait"
        }
        may_ask = any(has_flow(program.shape) for program in programs)  # under any name
        for name, _ in self.answers:
            if name not in waits and not may_ask:
                known = ", ".join(sorted(waits)) or "none"
                raise InvalidSetting(f"There is no wait {name!r} to answer. The waits: {known}.")
        for option in ("effects", "deps", "setup"):
            self._function(option)

    async def call(self, option: str) -> Any:
        function = self._function(option)
        value = function() if function else None
        return await value if inspect.isawaitable(value) else value

    async def make_deps(self) -> Any:
        if self.deps is None and isinstance(self.app, str):
            return load_app(self.app).deps
        return await self.call("deps")

    async def probe(self) -> dict[str, float]:
        """Only amounts are kept, since keys and receipts differ from run to run."""
        if self.effects is None:
            return {}
        found = await self.call("effects")
        named = found if isinstance(found, Mapping) else {"effects": found}
        return {str(name): _amount(value) for name, value in named.items()}

    def _function(self, option: str) -> Callable[[], Any] | None:
        given: Function = getattr(self, option)
        if isinstance(given, str) and isinstance(self.app, str):
            return load_app(self.app).function(given, f"--{option}")
        if given is None or callable(given):
            return given
        raise InvalidSetting(f"{option} must be a function without arguments; got {given!r:.60}.")


def _amount(value: Any) -> float:
    if isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping):
        return len(value)
    if hasattr(value, "__float__"):
        return value if isinstance(value, int) else float(value)
    raise InvalidSetting(
        "The effects function must return a list of all effects so far, a number, or a dict of "
        f"those by kind of effect; got a {type(value).__name__}."
    )


def spec_of(graph: Graph[Any]) -> str:
    """Where a fresh interpreter can find this graph."""
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        for name, value in list(names.items()):
            if value is graph and names.get("__file__"):
                return f"{module.__name__ if names.get('__package__') else module.__file__}:{name}"
    raise InvalidSetting(
        f"Without fork, a new process must import the graph {graph.name!r}. "
        "Define it at the top level of a module."
    )
