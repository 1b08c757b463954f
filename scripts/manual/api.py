"""Writes docs/python-api.md from the source of every public name: `python -m scripts.manual.api`.

The page is plain Markdown and is committed, so that it can also be read on a git host. Signatures
are copied from the source, so they are the same on every version of Python.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import plait
from tests.promises import surface

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "python-api.md"
OPENING = """\
<!-- Generated from the docstrings by `python -m scripts.manual.api`. Edit those, not this page. -->

# Python API

This page lists every public name, with its signature. Anything else under `plait.` may change.
[Concepts](concepts.md) explains the words that it uses, and
[Graphs](graphs.md#nodes) the options of a node.

A `Duration` is a number of seconds, a `timedelta`, or text such as `"30s"` or `"2h"`.
An `Until` is a duration, a `datetime`, or a function of the state that returns one.
A `Ref` is a node or its name.
"""
FIRST = ["Graph", "Context", "run", "Client", "Runtime", "Run", "Snapshot", "SyncClient", "SyncRun"]
FIRST += ["agent", "tool", "Tool", "Approval", "model", "Model", "sandbox", "Sandbox", "crashtest"]
WITHOUT_AWAIT = {plait.SyncClient: plait.Client, plait.SyncRun: plait.Run}
UNDOCUMENTED = "(It has no docstring.)"
WIDTH = 88


def page() -> str:
    parts = [OPENING]
    for home in surface.PUBLIC:
        module = import_module(home)
        parts.append(f"## `{home}`")
        named = [(name, getattr(module, name)) for name in surface.names_in(module)]
        for name, thing in sorted(named, key=lambda pair: place(*pair)):
            parts += entry(f"{home}.{name}", thing)
    parts += ["## What Plait hands you", "You get these from Plait, and never import or make them."]
    for where in surface.GIVEN.values():
        home, name = where.split(":")
        parts += class_entry(name, getattr(import_module(home), name), made=False)
    return "\n\n".join(part.strip("\n") for part in parts) + "\n"


def place(name: str, thing: Any) -> tuple[int, bool, str]:
    """What most programs use comes first, and errors last."""
    is_error = isinstance(thing, type) and issubclass(thing, Exception)
    return FIRST.index(name) if name in FIRST else len(FIRST), is_error, name.lower()


def entry(path: str, thing: Any) -> Iterator[str]:
    name = path.rpartition(".")[2]
    if isinstance(thing, type):
        yield from class_entry(path, thing, made=name not in surface.NOT_MADE)
    elif inspect.isfunction(function := inspect.unwrap(thing)):
        yield from (f"### `{path}`", code(signature(name, function)), docstring(function))
    else:
        yield from (f"### `{path}`", constant_docstrings().get(name, UNDOCUMENTED))


def class_entry(path: str, cls: type, *, made: bool) -> Iterator[str]:
    name, members = cls.__name__, surface.members_of(cls) - {"__aenter__"}
    parent = WITHOUT_AWAIT.get(cls) or next(filter(is_public, cls.__mro__[1:]), None)
    methods = {each: found for each in members if (found := method(cls, each))}
    inherited = {
        each
        for each in members & (surface.members_of(parent) if parent else set())
        if each not in methods or not methods[each].__doc__ or methods[each] is method(parent, each)
    }
    bases = ", ".join(base.__name__ for base in cls.__bases__)
    lines = [f"class {name}({bases})" if issubclass(cls, Exception) else f"class {name}"]
    if made and surface.is_ours(cls.__init__) and not surface.is_data(cls):
        lines = [signature(f"class {name}", inspect.unwrap(cls.__init__))]
    lines += [f"    {line}" for line in fields(cls, members - inherited - methods.keys())]
    yield from (f"### `{path}`", code("\n".join(lines)), docstring(cls))
    if inherited and parent:
        listed = ", ".join(f"`{each}`" for each in sorted(inherited))
        yield f"It has these as `{parent.__name__}` does: {listed}."
    own = sorted(methods.keys() - inherited, key=lambda each: source_order(methods[each]))
    for each in own:
        yield f"#### `{name}.{each}`"
        if inspect.isfunction(inspect.getattr_static(cls, each)):
            yield code(signature(each, methods[each]))
        else:
            yield code(f"{each}: {ast.unparse(definition(methods[each]).returns)}")
        yield docstring(methods[each])


def is_public(cls: type) -> bool:
    return any(getattr(import_module(home), cls.__name__, None) is cls for home in surface.PUBLIC)


def method(cls: type, name: str) -> Any:
    """The function behind a method or a property, or None for a field."""
    found = inspect.getattr_static(cls, name, None)
    found = getattr(found, "fget", None) or getattr(found, "func", found)
    return inspect.unwrap(found) if inspect.isfunction(found) else None


def source_order(function: Any) -> tuple[str, int]:
    return function.__module__, function.__code__.co_firstlineno


@cache
def source(thing: Any) -> str:
    return textwrap.dedent(inspect.getsource(thing))


def definition(thing: Any) -> Any:
    return ast.parse(source(thing)).body[0]


def docstring(thing: Any) -> str:
    """A class whose docstring would end up in users' JSON Schemas has a comment above it."""
    comment = re.sub(r"(?m)^# ", "", inspect.getcomments(thing) or "")
    return (
        ast.get_docstring(definition(thing))
        or (isinstance(thing, type) and comment)
        or UNDOCUMENTED
    )


@cache
def constant_docstrings() -> dict[str, str]:
    """The text that follows a module's assignment, by the name that is assigned."""
    found = {}
    for name, module in sorted(sys.modules.items()):
        if name.startswith("plait."):
            text = Path(module.__file__).read_text("utf-8")
            found |= re.findall(r'(?m)^(\w+)(?:: .+)? = .*\n(?:[ )].*\n)*"""(.+)"""$', text)
    return found


def annotated(cls: type) -> Iterator[ast.AnnAssign]:
    return (each for each in definition(cls).body if isinstance(each, ast.AnnAssign))


def fields(cls: type, names: set[str]) -> Iterator[str]:
    """Each field with its type, its default if that is a plain value, and its comment."""
    left = set(names)
    for base in filter(surface.is_ours, cls.__mro__):
        for field in annotated(base):
            if (name := ast.unparse(field.target)) in left:
                left.remove(name)
                plain = isinstance(field.value, ast.Constant | ast.List)
                default = f" = {ast.unparse(field.value)}" if plain else ""
                comment = "".join(source(base).splitlines()[field.lineno - 1].partition("  # ")[1:])
                yield f"{name}: {ast.unparse(field.annotation)}{default}{comment}"
    if left:
        yield f"# Attributes: {', '.join(sorted(left))}"


def signature(name: str, function: Any) -> str:
    node = definition(function)
    given = [each for each in parameters(node.args, function) if each not in ("self", "cls")]
    given = given[1:] if given[:1] == ["/"] else given
    is_class = name.startswith("class ")
    start = name if is_class else f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {name}"
    end = "" if is_class else f" -> {ast.unparse(node.returns).strip(chr(39))}"
    if len(line := f"{start}({', '.join(given)}){end}") <= WIDTH:
        return line
    return f"{start}(\n" + "".join(f"    {each},\n" for each in given) + f"){end}"


def parameters(args: ast.arguments, function: Any) -> Iterator[str]:
    def shown(arg: ast.arg, default: ast.expr | None = None) -> str:
        hint = f": {ast.unparse(arg.annotation)}" if arg.annotation else ""
        return arg.arg + hint + (f" = {default_of(default, function)}" if default else "")

    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    for number, pair in enumerate(zip(positional, defaults, strict=True), 1):
        yield from [shown(*pair), "/"] if number == len(args.posonlyargs) else [shown(*pair)]
    keywords = [shown(*pair) for pair in zip(args.kwonlyargs, args.kw_defaults, strict=True)]
    unpacked = args.kwarg and re.fullmatch(r"Unpack\[(\w+)\]", ast.unparse(args.kwarg.annotation))
    if unpacked:
        keywords += options(function.__globals__[unpacked[1]])
    if args.vararg or keywords:
        yield "*" + (shown(args.vararg) if args.vararg else "")
    yield from keywords
    if args.kwarg and not unpacked:
        yield f"**{shown(args.kwarg)}"


def default_of(node: ast.expr, function: Any) -> str:
    """A default that names a constant is shown by its value."""
    text = ast.unparse(node)
    value = function.__globals__.get(text)
    return repr(value) if type(value) in (int, float, str) else re.sub(r"^_\w+$", "...", text)


def options(keywords: type) -> Iterator[str]:
    """The keys of a TypedDict, as the keyword arguments that they are."""
    for base in definition(keywords).bases:
        if (name := ast.unparse(base)) != "TypedDict":
            yield from options(vars(sys.modules[keywords.__module__])[name])
    yield from (f"{ast.unparse(each)} = ..." for each in annotated(keywords))


def code(text: str) -> str:
    return (
        f"```py\n{text}\n```"  # The tests run blocks marked `python`, and these are not programs.
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
