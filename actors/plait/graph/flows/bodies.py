"""A function that a flow calls, as the body of a step."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from contextvars import ContextVar, copy_context
from copy import deepcopy
from typing import Any

from plait.graph.callables import VARIADIC, call_taking, is_context, parameters
from plait.graph.context import Context
from plait.graph.functions import is_async, is_generator
from plait.graph.nodes import Body
from plait.protocol.errors import InvalidGraph

RUNNING: ContextVar[Context | None] = ContextVar("plait_running_call", default=None)
"""Within the body of a call, its own context."""


class CallBody(Body):
    """It sees the context variables that the flow had set when it made the call.

    Its signature is checked at once, since a `TypeError` under a claim would leave a tool in doubt.
    """

    def __init__(
        self,
        function: Any,
        what: str,
        names: Collection[str],
        arguments: Callable[[], dict[str, Any]],
    ) -> None:
        self._parameters = _parameters(function, what)
        self.function, self.call, self.is_async = function, self._call, is_async(function)
        self._arguments, self._variables = arguments, copy_context()
        for each in self._parameters:
            needed = each.default is each.empty and each.kind not in VARIADIC
            if needed and each.name not in names and not is_context(each):
                given = ", ".join(names) or "nothing"
                raise InvalidGraph(f"{what} takes {each.name!r}, and is given: {given}.")

    def takes(self, name: str) -> bool:
        return any(
            each.kind == each.VAR_KEYWORD or (each.name == name and not is_context(each))
            for each in self._parameters
        )

    def defaults_for(self, other: Any, what: str) -> dict[str, Any]:
        """Its own defaults, for the arguments that its `reconcile` or `undo` cannot do without."""
        needed = {each.name for each in _parameters(other, what) if each.default is each.empty}
        optional = (each for each in self._parameters if each.default is not each.empty)
        return {each.name: each.default for each in optional if each.name in needed}

    def _call(self, state: None, ctx: Context) -> Any:
        self._enter(ctx)
        value = call_taking(self._parameters, self.function, deepcopy(self._arguments()), ctx)
        return self._await(ctx, value) if inspect.isawaitable(value) else value

    async def _await(self, ctx: Context, value: Awaitable[Any]) -> Any:
        self._enter(ctx)  # again, if a thread has returned it
        return await value

    def _enter(self, ctx: Context) -> None:
        for variable, value in self._variables.items():
            variable.set(value)
        RUNNING.set(ctx)


def _parameters(function: Any, what: str) -> list[inspect.Parameter]:
    if not callable(function):
        raise InvalidGraph(f"{what} must be a function; got {function!r:.60}.")
    if hasattr(type(function), "reconcile") and hasattr(function, "name"):
        raise InvalidGraph(
            f"{what} is a declared node or tool, whose options a call would not follow. "
            "Give ctx.call the plain function, and the options."
        )
    if is_generator(function):
        raise InvalidGraph(f"{what} is a generator. Return a value, and stream with ctx.emit.")
    try:
        return parameters(function)
    except (TypeError, ValueError):
        raise InvalidGraph(f"{what} has no signature. Wrap it in a function of yours.") from None
