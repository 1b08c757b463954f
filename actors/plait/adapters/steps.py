"""A framework's model requests, tool calls and nodes, as the calls of a flow."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from plait import CallFailed, Context, Fail, InvalidValue, Retry
from plait.adapters import approvals
from plait.adapters.errors import RAISED, as_raised, describe
from plait.adapters.options import check_functions
from plait.adapters.signatures import ToolSignature
from plait.agents import Approval
from plait.agents.messages import CONFIRMED
from plait.graph.callables import call_with

_NATIVE: Final = "$native"
_FOR_TOOLS: Final = ("read_only", "idempotent")
_MAY_PASS: Final = (408, 409, 429)  # among the statuses that blame the request

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Native:
    """Plain data in an adapter's own form, for whatever JSON alone does not say of a result."""

    data: Any
    value: Any = None  # the result as JSON, for an undo; `data` need not repeat it
    declined: bool = False  # the tool told the model that it did not act, so it is not undone


@dataclass(frozen=True)
class Refusal:
    """A call was not made. This is for the model."""

    text: str


@dataclass(frozen=True)
class ToolEnd:
    result: Any  # `Native`, `Refusal`, or the JSON that the tool, `reconcile` or a person gave
    edited: Arguments | None = None  # by the person who approved it

    @property
    def remark(self) -> str | None:
        """What the model has to be told besides the result."""
        if self.edited is None:
            return None
        return f"A person changed the arguments to {json.dumps(self.edited, ensure_ascii=False)}."


class Steps:
    """An `id` must be the same whenever the flow runs, and no other call's in this turn.

    A body runs in a worker, perhaps another process's, so only what it returns reaches the flow.
    Within it, the flow's `ctx` is the step's own. If it fails for good, its error is raised again.
    """

    def __init__(self, ctx: Context, options: Mapping[str, Mapping[str, Any]]) -> None:
        self._ctx, self.options = ctx, options

    async def call(
        self,
        name: str,
        body: Callable[[], Awaitable[Any]],
        *,
        id: str,
        kind: str,
        arguments: Arguments | None = None,
        signature: ToolSignature | None = None,
        **defaults: Any,
    ) -> Any:
        """One step, whose body gives JSON. What `steps=` says comes before `kind` and `defaults`.

        The `arguments` are shown to people, given to `reconcile`, and compared with the log.
        """
        options = {**defaults, "kind": kind, **self.options.get(name, {})}
        options.pop("approval", None)
        if options["kind"] != "tool":
            options = {key: value for key, value in options.items() if key not in _FOR_TOOLS}
        if undo := options.get("undo"):
            options["undo"] = _undoing(undo, arguments or {}, signature)
        if signature and (reconcile := options.get("reconcile")):
            recall = partial(signature.recall, arguments or {}, reconcile)
            options["reconcile"] = lambda ctx: call_with(reconcile, recall(), ctx)

        async def attempt(**_: Any) -> Any:
            try:
                return await body()
            except Exception as error:
                self._ctx.record(**{RAISED: describe(error)})
                if options["kind"] == "model" and _is_final(error):
                    raise Fail(f"{type(error).__name__}: {error}") from error
                raise

        try:
            return await self._ctx.call(attempt, arguments, name=name, id=_key(id), **options)
        except CallFailed as failed:
            error = as_raised(failed)
        raise error

    async def tool(
        self,
        name: str,
        arguments: Arguments,
        body: Callable[[Arguments], Awaitable[Any]],
        *,
        id: str,
        asked: bool = False,
        signature: ToolSignature | None = None,
        **defaults: Any,
    ) -> ToolEnd:
        """A call that a model has asked for. Its body gives JSON, or `Native`.

        `asked` says that `approve` has run.
        """
        edited = None if asked else await self.approve(name, arguments, id, False, signature)
        if isinstance(edited, Refusal):
            return ToolEnd(edited)
        approved = arguments if edited is None else edited

        async def run() -> Any:
            return _stored(await body(approved))

        result = await self.call(
            name, run, id=id, kind="tool", arguments=approved, signature=signature, **defaults
        )
        return ToolEnd(CONFIRMED if result is None else _loaded(result), edited)

    async def approve(
        self,
        name: str,
        arguments: Arguments,
        id: str,
        wanted: bool,
        signature: ToolSignature | None = None,
    ) -> Refusal | Arguments | None:
        """Ask a person, if that is wanted or `steps=` says so. Gives any edited arguments."""
        options = self.options.get(name, {})
        check_functions(name, options, signature)  # `adopt` has not seen a tool that a run finds
        option, read = options.get("approval", False), arguments
        if signature and not isinstance(option, bool):
            try:
                read = signature.read(arguments)
            except InvalidValue as error:
                return Refusal(f"Not run: its arguments are invalid. {error}")
        optional = (signature and signature.names) or ()
        if not (approval := approvals.needed(option, read, optional, self._ctx)):
            if not wanted:
                return None
            approval = option if isinstance(option, Approval) else Approval()
        schema = signature.schema if signature else None
        verdict = await approvals.ask(self._ctx, approval, name, arguments, read, _key(id), schema)
        if verdict is None:
            return Refusal("Not run: nobody approved it in time.")
        if not verdict.approve:
            return Refusal(f"Not run: a person rejected it. {verdict.reason}".strip())
        return verdict.arguments


def _stored(result: Any) -> Any:
    """None is left to mean that a person has resolved a doubt, and has given no result."""
    if isinstance(result, Native):
        declined = {"declined": True} if result.declined else {}
        return {_NATIVE: {"data": result.data, "value": result.value, **declined}}
    is_plain = result is not None and not (isinstance(result, dict) and _NATIVE in result)
    return result if is_plain else {_NATIVE: {"value": result}}


def _loaded(stored: Any) -> Any:
    match stored:
        case {"$native": {"data": data, "value": value, **rest}}:
            return Native(data, value, "declined" in rest)
        case {"$native": {"value": value}}:
            return value
    return stored


def _undoing(
    undo: Callable[..., Any], arguments: Arguments, signature: ToolSignature | None
) -> Callable[..., Any]:
    """It gets the tool's result, and not the form in which that is stored."""

    def call(ctx: Context, result: Any) -> Any:
        result = _loaded(result)
        if isinstance(result, Native) and result.declined:
            return None
        given = {"result": result.value if isinstance(result, Native) else result}
        read = signature.recall(arguments, undo) if signature else deepcopy(arguments)
        return call_with(undo, read | given, ctx)

    return call


def _key(id: str) -> str:
    """A model may give a call any id at all."""
    return hashlib.sha256(id.encode(errors="backslashreplace")).hexdigest()


def _is_final(error: Exception) -> bool:
    status = getattr(error, "status_code", None)
    blames_request = isinstance(status, int) and 400 <= status < 500 and status not in _MAY_PASS
    return blames_request and not isinstance(error, Retry)
