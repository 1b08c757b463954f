"""What Plait reads off users' functions: which arguments they take, and how to show them."""

import functools
import inspect
import linecache
from collections.abc import Callable
from os.path import basename
from typing import Any

from plait.graph.callables import context_parameter
from plait.protocol.errors import InvalidGraph

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def with_two_arguments(
    function: Any, what: str, second: str
) -> tuple[Callable[[Any, Any], Any], bool]:
    """Call a function of `(state, second)`, `(state)`, `(ctx)` or `()` as if it took both.

    A parameter with a default is left alone unless it has the expected name, so that
    `lambda state, i=i: ...` works as it does elsewhere. Also gives whether it takes the second.
    """
    if not callable(function):
        raise InvalidGraph(f"{what} must be a function; got {function!r:.60}.")
    is_ctx = second == "ctx"
    name = (is_ctx and context_parameter(function)) or second
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in
        return lambda state, _: function(state), False
    positional = [each for each in parameters if each.kind in _POSITIONAL]
    by_keyword = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
    required = [each.name for each in positional if each.default is each.empty]
    stray = [each for each in by_keyword if each.default is each.empty and each.name != name]
    if len(required) > 2 or stray or (len(required) == 2 and is_ctx and required[0] == name):
        raise InvalidGraph(
            f"{what} takes the wrong arguments. Give it (state) or (state, {second})."
        )
    if len(required) == 2 or (len(positional) > 1 and positional[1].name == name):
        return function, True
    if any(each.name == name for each in by_keyword):
        return lambda state, other: function(state, **{name: other}), True
    if is_ctx and positional and positional[0].name == name:
        return lambda _, other: function(other), True
    if positional or any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return lambda state, _: function(state), False
    return lambda _, __: function(), False


def routing_function(function: Any, what: str) -> Callable[[Any, Any], Any]:
    """Nothing awaits what it gives, and a coroutine would pass for a condition that holds."""
    call, _ = with_two_arguments(function, what, "item")
    refusal = f"{what}= cannot be async. Await in a node, and put the result in the state."
    if is_async(function):
        raise InvalidGraph(refusal)

    def checked(state: Any, item: Any) -> Any:
        value = call(state, item)
        if inspect.iscoroutine(value):
            value.close()
            raise InvalidGraph(refusal)
        return value

    checked.__name__ = _located(function)
    return checked


def _located(function: Any) -> str:
    name = str(getattr(function, "__name__", type(function).__name__))
    code = getattr(function, "__code__", None)
    return f"{name} in {basename(code.co_filename)}, line {code.co_firstlineno}" if code else name


def is_async(function: Any) -> bool:
    return _is(inspect.iscoroutinefunction, function)


def is_generator(function: Any) -> bool:
    return _is(inspect.isgeneratorfunction, function) or is_async_generator(function)


def is_async_generator(function: Any) -> bool:
    return _is(inspect.isasyncgenfunction, function)


def _is(kind: Callable[[Any], bool], function: Any) -> bool:
    if isinstance(function, functools.partial):
        return _is(kind, function.func)
    return kind(function) or kind(type(function).__call__)


def label(function: Any) -> str:
    """A lambda's expression if its source can be found, or else the function's name."""
    name: str = getattr(function, "__name__", "a condition")
    code = getattr(function, "__code__", None)
    if name != "<lambda>" or code is None:
        return name
    spans = [
        ((line, start), (last, end))
        for line, last, start, end in code.co_positions()
        if None not in (line, last, start, end) and (start, end) != (0, 0)
    ]
    if not spans:
        return "a condition"
    (line, start), (last, end) = min(span[0] for span in spans), max(span[1] for span in spans)
    lines = [linecache.getline(code.co_filename, n).encode() for n in range(line, last + 1)]
    lines[-1] = lines[-1][:end]
    lines[0] = lines[0][start:]
    text = " ".join(b" ".join(lines).decode(errors="replace").split())
    return (text if len(text) <= 60 else text[:59] + "…") or "a condition"
