"""Running the user's function in a step, and giving the flow all that came of it."""

from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Final

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_ai import ModelRetry, RunContext, RunUsage
from pydantic_ai.durable_exec import JSON_CODEC, CallToolResult
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, RunCancelled, ToolFailed
from pydantic_core import from_json

from plait import InvalidValue
from plait.adapters.drafts import Draft, apply
from plait.adapters.pydantic_ai import private
from plait.adapters.pydantic_ai.records import record_runs
from plait.adapters.pydantic_ai.turns import Flow, Runs, UnitBody

Function = Callable[[RunContext[Any]], Awaitable[Any]]
Outcome = dict[str, Any]  # its `value`, or what it `raised`; and what it has changed

SIGNALS: Final = (ModelRetry, ToolFailed, ApprovalRequired, CallDeferred, RunCancelled)
_LENT: Final = ("ctx.deps", "ctx.metadata")
_RESULTS: Final = TypeAdapter[Any](
    CallToolResult, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


class Tell(Exception):
    """Its cause is for the model to hear of."""


class Loan:
    """A run context for one step. Changes to it are logged, and then made in the flow."""

    def __init__(self, flow: Flow, ctx: RunContext[Any], name: str) -> None:
        self._flow, self._ctx, self._name = flow, ctx, name
        self._usage = copy(ctx.usage)
        # Taken as the flow asks for the step, so that the step sees the same in any process.
        self._root = [ctx.deps, ctx.metadata]
        self._before = Draft(flow.data, self._root, _LENT)

    async def run(self, function: Function, write: Callable[[Any], Outcome], runs: Runs) -> Outcome:
        draft = Draft(self._flow.data, self._before.value, _LENT)
        lent = dict(zip(("deps", "metadata"), draft.value, strict=True))
        given = [*self._ctx.messages]
        ctx = replace(self._ctx, usage=copy(self._usage), messages=[*given], **lent)
        ctx = private.guard_run_context(ctx, unit_noun="step", container_noun="flow")
        try:
            with private.set_current_run_context(ctx), private.recording_unit_side_effects() as did:
                outcome = await _outcome(function(ctx), write)
        finally:
            recorded = record_runs(self._flow.turn, runs)
        used = ctx.usage - self._usage
        changes: Outcome = {
            "usage": used.has_values() and JSON_CODEC.dump(RunUsage, used),
            "effects": did and JSON_CODEC.dump(private.UnitSideEffects, did),
            "recorded": recorded,
        }
        try:
            changes["changes"] = draft.changes()
        except InvalidValue as error:  # for the flow to raise, since the step has finished
            changes["refused"] = str(error)
        if ctx.messages != given:
            changes["changed_messages"] = True
        return outcome | {name: change for name, change in changes.items() if change}

    async def settle(self, outcome: Outcome) -> None:
        """In the flow. Raises what the function raised."""
        self._flow.turn.models.logged(outcome.get("recorded", ()))
        with self._flow.ending_on_error():
            self._apply(outcome)
            if "changed_messages" in outcome:
                raise InvalidValue(
                    f"{self._name!r} changed ctx.messages, which a step cannot do. Add a message "
                    "with ctx.enqueue, or rewrite the history in a history processor."
                )
            if "unstorable" in outcome:
                raise InvalidValue(
                    f"The result of {self._name!r} cannot be logged: {outcome['unstorable']}. "
                    "Return data, and annotate its type."
                )
        if "usage" in outcome:
            self._ctx.usage.incr(JSON_CODEC.load(RunUsage, outcome["usage"]))
        if "effects" in outcome:
            effects = JSON_CODEC.load(private.UnitSideEffects, outcome["effects"])
            await private.apply_unit_side_effects(self._ctx, effects, run_here=set())
        if "raised" in outcome:
            read_result(outcome["raised"])

    def _apply(self, outcome: Outcome) -> None:
        if "refused" in outcome:
            raise InvalidValue(f"{self._name!r} {outcome['refused']}")
        changes = outcome.get("changes", ())
        for place in filter(None, map(self._before.conflict, changes)):
            raise InvalidValue(
                f"{self._name!r} and a step beside it both changed {place}, so one change would "
                "be lost. Declare the tool with sequential=True, or append to a list."
            )
        for change in changes:
            apply(self._root, change)


async def retrieve(
    flow: Flow,
    name: str,
    ctx: RunContext[Any],
    function: Function,
    write: Callable[[Any], Any],
    *,
    key: object = None,
) -> Any:
    """A step for a function that may read the outside. Gives what `write` made of its result."""
    loan = Loan(flow, ctx, name)

    async def told(ctx: RunContext[Any]) -> Any:
        try:
            return await function(ctx)
        except ValidationError as error:
            raise Tell from error

    with UnitBody(flow, partial(loan.run, told, lambda value: {"value": write(value)})) as body:
        id = flow.next_id(name, key)
        outcome = await flow.turn.steps.call(name, body, id=id, kind="retrieve")
    await loan.settle(outcome)
    return outcome["value"]


async def _outcome(running: Awaitable[Any], write: Callable[[Any], Outcome]) -> Outcome:
    try:
        value = await running
    except SIGNALS as signal:
        return {"raised": write_result(await private.as_result(None, signal))}
    except Tell as tell:
        return {"raised": write_result(await private.as_result(None, tell.__cause__))}
    try:
        return write(value)
    except InvalidValue as error:  # it has finished, so this is no reason for doubt
        return {"unstorable": str(error)}


def write_result(result: Any) -> dict[str, Any]:
    """As the model is shown it. What has no JSON form can only be there for the application."""
    text = _RESULTS.dump_json(result, by_alias=True, fallback=str, warnings=False)
    plain: dict[str, Any] = from_json(text)
    return plain


def read_result(plain: Any) -> Any:
    return private.unwrap_tool_call_result(_RESULTS.validate_python(plain))
