"""Loading the user's graphs from `file.py` or `module`, with `:name` to pick one."""

import importlib
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from plait.graph.graph import Graph, programs_of
from plait.graph.outcomes import describe_error
from plait.protocol.errors import InvalidGraph, InvalidSetting, PlaitError
from plait.text import decode_text


@dataclass(frozen=True)
class LoadedApp:
    spec: str
    module: ModuleType
    graphs: list[Graph[Any]]

    @property
    def deps(self) -> Any:
        return getattr(self.module, "deps", None)

    @property
    def main(self) -> Graph[Any]:
        """The one graph that is no other's child, or else the one in a variable named `graph`."""
        children = {
            (child.name, child.version)
            for graph in self.graphs
            for child in programs_of([graph])[1:]
        }
        roots = [graph for graph in self.graphs if (graph.name, graph.version) not in children]
        if len(roots) == 1:
            return roots[0]
        if (named := getattr(self.module, "graph", None)) in self.graphs:
            graph: Graph[Any] = named
            return graph
        names = ", ".join(f"{self.spec}:{graph.name}" for graph in self.graphs)
        raise InvalidSetting(f"{self.spec} has several graphs. Pick one of: {names}")

    def function(self, name: str, flag: str) -> Callable[..., Any]:
        """A function of the app by its name, or of another file or module as `source:name`."""
        source, _, attribute = name.rpartition(":")
        found = getattr(_import(source) if source else self.module, attribute, None)
        if not callable(found):
            raise InvalidSetting(f"{flag}: {source or self.spec} has no function {attribute!r}.")
        function: Callable[..., Any] = found
        return function


def load_app(spec: str) -> LoadedApp:
    source, _, name = spec.rpartition(":")
    if not source or name.endswith(".py") or "/" in name or "\\" in name:
        source, name = spec, ""
    module = _import(source)
    found = {key: value for key, value in vars(module).items() if isinstance(value, Graph)}
    if not found or (hasattr(module, name) and name not in found):
        found |= _adopted(module, name, has_graphs=bool(found))
    graphs = list(dict.fromkeys(found.values()))
    if not graphs:
        raise InvalidGraph(f"{source} has no graph. Make one at its top level: graph = Graph(…).")
    if name:
        known = ", ".join(dict.fromkeys([*found, *(graph.name for graph in graphs)]))
        graphs = [found[name]] if name in found else [g for g in graphs if g.name == name]
        if not graphs:
            raise InvalidSetting(f"{source} has no graph {name!r}. It has: {known}.")
    return LoadedApp(spec, module, graphs)


def _adopted(module: ModuleType, name: str, *, has_graphs: bool) -> dict[str, Graph[Any]]:
    """Another framework's agent, if it is the one that is named, or all that there is."""
    from plait.adapters import adopt
    from plait.adapters.frameworks import framework_of

    agents = {key: value for key, value in vars(module).items() if framework_of(value)}
    if name not in agents and agents and not has_graphs:
        if name or len({id(agent) for agent in agents.values()}) > 1:
            raise InvalidSetting(f"Name the agent to run, after a colon: {', '.join(agents)}.")
        name = next(iter(agents))
    if name not in agents:
        return {}
    # The same graph each time, since two of one name and version cannot be served together.
    graphs: dict[str, Graph[Any]] = vars(module).setdefault("__plait_adopted__", {})
    if name not in graphs:
        graphs[name] = adopt(agents[name], name=name)
    return {name: graphs[name]}


def _import(source: str) -> ModuleType:
    path = Path(source)
    is_file = source.endswith(".py") or path.name != source
    if is_file and not path.is_file():
        raise InvalidSetting(f"There is no file {source}. APP is file.py, or a module's name.")
    folder = str(path.resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            return _run_file(path.resolve()) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise InvalidSetting(
                f"There is no module {source!r}. APP is file.py, or a module's name."
            ) from None
        cause = str(error) if isinstance(error, PlaitError) else describe_error(error)
        raise InvalidGraph(f"{source} does not import{_place(error)}: {cause}") from None


def _run_file(path: Path) -> ModuleType:
    name = path.stem.replace(".", "_")
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    while name in sys.modules:
        name += "_app"
    data = path.read_bytes()
    try:
        code = compile(data, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # it may have been saved in an encoding that Python refuses
        code = compile(decode_text(data), path, "exec", dont_inherit=True)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(code, vars(module))
    return module


def _place(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through."""
    if isinstance(error, SyntaxError):
        return ""  # its message has the place
    ours = str(Path(__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((ours, "<", sys.prefix, sys.base_prefix))
    ]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
