"""Stand-ins for a flow's calls, which are known only as it runs."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from plait.graph.callables import call_with, layers
from plait.graph.context import Context
from plait.graph.flows.returns import result_type
from plait.graph.functions import is_async
from plait.graph.nodes import Body

Lookup = Callable[[str, Any], Any]  # the stand-in for a name or its function, or None


def with_stand_ins(flow: Body, lookup: Lookup) -> Body:
    async def body(state: Any, ctx: Context) -> Any:
        vars(ctx)["call"] = partial(_call, ctx.call, lookup)
        value = flow.call(state, ctx)
        return await value if inspect.isawaitable(value) else value

    return Body(body, "A flow")


def _call(
    call: Callable[..., Any], lookup: Lookup, function: Any, arguments: Any = None, **options: Any
) -> Any:
    if not callable(function):
        return call(function, arguments, **options)  # which says what is wrong
    names = (getattr(each, "__name__", None) for each in layers(function))
    own = next((each for each in names if each not in (None, "__call__")), type(function).__name__)
    name = options.get("name") or own
    for part in "reconcile", "undo":
        if (real := options.get(part)) and (stand_in := lookup(f"{name}.{part}", real)):
            options[part] = stand_in
    if stand_in := lookup(name, function):
        function, options["name"] = _typed_like(function, stand_in, name), name
    return call(function, arguments, **options)


def _typed_like(real: Any, stand_in: Any, name: str) -> Callable[..., Any]:
    """The stand-in takes only the arguments that it wants, and its result has the real type."""

    def plain(ctx: Context, **arguments: Any) -> Any:
        return call_with(stand_in, arguments, ctx)

    async def awaited(ctx: Context, **arguments: Any) -> Any:
        return await call_with(stand_in, arguments, ctx)

    typed = awaited if is_async(stand_in) else plain
    typed.__annotations__["return"] = result_type(real, name)
    return typed
