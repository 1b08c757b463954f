"""What programs may rely on, as one fact a line. `surface.txt` holds those that were released.

`python -m tests.promises.surface` adds new facts to it, and never removes one. Removing or
narrowing something loses a line, or gains a line with "requires".
"""

import dataclasses
import inspect
import re
import tomllib
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, Union, Unpack, get_args, get_origin, get_type_hints

import typer

from plait import Client
from plait.cli.commands import MODULES, load
from plait.web import console
from plait.web.app import create_app

RELEASED = Path(__file__).with_name("surface.txt")
PUBLIC = ("plait", "plait.agents", "plait.testing", "plait.admin", "plait.adapters", "pytest_plait")
PUBLIC += ("plait.web.chat",)
# Programs are given these, and do not make them, so only their members are promised.
GIVEN = {
    "admin.erase()": "plait.admin.service:Erased",
    "admin.import_run()": "plait.admin.importing:Imported",
    "admin.check()": "plait.admin.deploys:DeployCheck",
    "admin.check().stranded[]": "plait.admin.deploys:Stranded",
    "admin.status()": "plait.admin.status:Status",
    "admin.status().workers[]": "plait.admin.status:WorkerStatus",
    "admin.status().queues[]": "plait.admin.status:QueueStatus",
    "admin.status().versions[]": "plait.admin.status:VersionStatus",
    "node": "plait.graph.nodes:Node",
    "ctx.db": "plait.graph.context:Db",
    "snapshot.unread[]": "plait.machine.snapshot:Unread",
    "snapshot.progress[]": "plait.machine.snapshot:StepProgress",
    "model_calls[]": "plait.agents.model_log:ModelCall",
    "report.trials[]": "plait.testing.crash.report:CrashTrial",
    "trial.boundary": "plait.testing.crash.report:Boundary",
}
NOT_MADE = {"Chunk", "Doubt", "Event", "Progress", "Reply", "Report", "Request", "Run", "RunInfo"}
NOT_MADE |= {"Sandbox", "Snapshot", "Tool", "Wait", "BulkResult", "File", "SyncRun"}
# The other members of these are Plait's own.
ONLY = {
    "Conversation": "prompt files messages budget answer output error",
    "RunInfo": "id graph version status created updated tenant priority",
    "Event": "run seq type time actor node step attempt data payload erased hash",
    "Tool": "name description spec using reconcile __call__",
}
# The console's addresses that people bookmark or are sent. Its other pages may move.
PAGES = {
    "/",
    "/answer/{text}",
    "/approvals",
    "/problems",
    "/run",
    "/run/pulse",
    "/signin",
    "/workers",
}


def is_ours(thing) -> bool:
    return (getattr(thing, "__module__", None) or "").startswith("plait")


def accepted(hint):
    """The kinds of value that a hint admits, as far as they have names that will last."""
    if isinstance(hint, TypeVar) and getattr(hint, "__default__", None) is Any:
        return ["Any"]
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        return [name for option in get_args(hint) for name in accepted(option)]
    if origin is Literal:
        return [repr(value) for value in get_args(hint)]
    kind = type(None) if hint is None else origin or hint
    named = isinstance(kind, type) and kind is not inspect.Parameter.empty and not is_ours(kind)
    return [kind.__name__] if named else []


def call_facts(name, function, skip=0):
    yield f"{name}()"
    if inspect.iscoroutinefunction(function):
        yield f"{name}() is awaited"
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if each.name.startswith("_"):
            continue
        if get_origin(each.annotation) is Unpack:
            for key, hint in get_type_hints(get_args(each.annotation)[0]).items():
                yield f"{name}() takes {key}="
                yield from (f"{name}() takes {key} as {kind}" for kind in accepted(hint))
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}() takes {'*' if each.kind is each.VAR_POSITIONAL else '**'}"
        else:
            if each.kind is not each.POSITIONAL_ONLY:
                yield f"{name}() takes {each.name}="
            if each.kind is not each.KEYWORD_ONLY:
                yield f"{name}() takes {each.name} at {place}"
            if each.default is each.empty:
                yield f"{name}() requires {each.name}"
            elif isinstance(each.default, bool | int | float | str):
                yield f"{name}() defaults {each.name} to {each.default!r}"
            yield from (f"{name}() takes {each.name} as {k}" for k in accepted(each.annotation))


def members_of(cls) -> set[str]:
    members = {field.name for field in dataclasses.fields(cls)} if is_data(cls) else set()
    for base in filter(is_ours, cls.__mro__):
        members |= {*vars(base), *inspect.get_annotations(base)}
        if inspect.isfunction(init := vars(base).get("__init__")) and not is_data(base):
            members |= set(re.findall(r"\bself\.(\w+)(?=[^=\n(]*= )", inspect.getsource(init)))
    members = {each for each in members if each[0] != "_" or each in ("__aenter__", "__call__")}
    only = set(ONLY.get(cls.__name__, "").split())
    return members & only if only else members - {"model_config"}


def class_facts(name, cls):
    for member in members_of(cls):
        yield f"{name}.{member}"
        method = inspect.getattr_static(cls, member, None)
        if inspect.isfunction(method):
            yield from call_facts(f"{name}.{member}", method, skip=1)
    if issubclass(cls, Exception):
        yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:-2])


def is_data(cls) -> bool:
    return dataclasses.is_dataclass(cls)


def names_in(module) -> list[str]:
    return getattr(module, "__all__", [name for name in vars(module) if "plait_" in name])


def python_facts():
    for home in PUBLIC:
        module = import_module(home)
        for short in names_in(module):
            yield (name := f"{home}.{short}")
            thing = getattr(module, short)
            if isinstance(thing, type):
                yield from class_facts(name, thing)
                if short not in NOT_MADE and is_ours(thing.__init__):
                    yield from call_facts(name, thing.__init__, skip=1)
            elif inspect.isfunction(thing):
                yield from call_facts(name, thing)
    for name, place in GIVEN.items():
        home, short = place.split(":")
        yield from class_facts(name, getattr(import_module(home), short))


def command_facts(name, command):
    yield name
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_facts(f"{name} {word}", inner)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        places = [f"argument {arguments.index(each) + 1}"] if each in arguments else []
        for flag in places or [*each.opts, *each.secondary_opts]:
            bare = getattr(each, "is_flag", False)
            yield f"{name} takes {flag}" + ("" if bare else " with a value")
            if each.required:
                yield f"{name} requires {flag}"
            if each.multiple or each.nargs == -1:
                yield f"{name} takes {flag} many times"
            if each.envvar:
                yield f"{name} reads {each.envvar}"


def field_names(schema, definitions, prefix=""):
    """Each field, however deep, and whether it is required."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for inner in schema.get("anyOf", ()):
        yield from field_names(inner, definitions, prefix)
    if "items" in schema:
        yield from field_names(schema["items"], definitions, prefix)
    for name, inner in schema.get("properties", {}).items():
        yield prefix + name, name in schema.get("required", ())
        yield from field_names(inner, definitions, f"{prefix}{name}.")


def route_facts():
    api = create_app(Client()).openapi()

    def fields(body):
        schema = body.get("content", {}).get("application/json", {}).get("schema", {})
        return field_names(schema, api["components"]["schemas"])

    for path, methods in api["paths"].items():
        for method, route in methods.items():
            yield (name := f"{method.upper()} {path}")
            taken = [(each["name"], each.get("required")) for each in route.get("parameters", ())]
            for field, required in [*taken, *fields(route.get("requestBody", {}))]:
                yield f"{name} takes {field}"
                if required:
                    yield f"{name} requires {field}"
            for status, response in route["responses"].items():
                if status.startswith("2"):
                    yield f"{name} gives {status}"
                    yield from (f"{name} gives {field}" for field, _ in fields(response))
    for part in console.PARTS:
        served = {page.path for page in part.router.routes if "GET" in page.methods}
        yield from (f"GET {path}" for path in served & PAGES)


def facts() -> set[str]:
    found = {*python_facts(), *route_facts()}
    for name in MODULES:
        command = typer.main.get_command(load(name)).commands[name]
        found.update(command_facts(f"$ plait {name}", command))
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    return found | {f"plait[{extra}]" for extra in project["optional-dependencies"]} - {
        "plait[dev]"
    }


def released() -> set[str]:
    return set(RELEASED.read_text("utf-8").splitlines())


def breaks(old: set[str], new: set[str]) -> list[str]:
    lost = [f"lost: {fact}" for fact in old - new if " requires " not in fact]
    demands = [fact for fact in new - old if " requires " in fact]
    return sorted(lost + [f"new: {fact}" for fact in demands if fact.split(" requires ")[0] in old])


if __name__ == "__main__":
    old, new = released(), facts()
    if broken := breaks(old, new):
        raise SystemExit("\n".join(["These would break users' programs:", *broken]))
    RELEASED.write_text("".join(f"{fact}\n" for fact in sorted(old | new)), "utf-8")
