"""What to log for a flow that has caught up: the calls that it makes next, or its end."""

from itertools import islice
from typing import Any

from plait.graph.flows.calls import Asked
from plait.graph.flows.execution import Execution
from plait.graph.nodes import WorkSpec
from plait.graph.outcomes import describe_error
from plait.graph.watch import announce, caught
from plait.machine.decide import MAX_MOVES
from plait.machine.fold import Fold
from plait.protocol.errors import CallFailed
from plait.protocol.messages import View
from plait.protocol.records import Call, Calls
from plait.protocol.requests import CallsRequest, CollectRequest, Due


def next_request(
    flow: Execution, fold: Fold, view: View, due: Due
) -> CallsRequest | CollectRequest:
    """It may run the user's code: the keys of limits, and the state's validators."""
    if outcome := flow.outcome():
        return _end(flow, *outcome, view, due)
    new = flow.new_calls()
    made, said, schemas = [], {}, dict(flow.journal.returns)
    for step, asked in islice(new.items(), MAX_MOVES):
        made.append(_record(flow, step, asked, view))
        about = {} if asked.arguments is None else {"arguments": asked.arguments}
        schema, name = asked.returns.json_schema, asked.node.name
        if _may_come_from_outside(asked) and schema != schemas.get(name, {}):
            about["returns"] = schemas[name] = schema
        if about:
            said[step] = about
    pause = next((call.node for call in made if call.node in fold.breakpoints), None)
    calls = Calls(view.seq, made, flow.given_up(), pause, more=len(new) > len(made))
    return CallsRequest(fold.run.id, {"calls": said} if said else None, due, calls)


def _may_come_from_outside(asked: Asked) -> bool:
    """A person who gives its result, by an answer or a resolution, may not have the code."""
    return not isinstance(asked.node, WorkSpec) or asked.node.effect != "none"


def _record(flow: Execution, step: str, asked: Asked, view: View) -> Call:
    node, program = asked.node, flow.program
    options: dict[str, Any] = {"sleep": asked.is_sleep}
    if isinstance(node, WorkSpec):
        options = {
            "effect": node.effect,
            "attempts": node.attempts,
            "backoff": float(node.backoff),
            "grace": None if node.grace is None else float(node.grace),
            "undoable": node.undo is not None,
            "lanes": program.lanes(node.name, node.pool, view, strict=True),
            "tell": bool(program.hook) and node.kind == "tool",
        }
    if earlier := flow.journal.forgotten.get(step):
        options |= {"turn": earlier.turn + 1, "attempt": earlier.attempt + 1}
    return Call(step=step, node=node.name, kind=node.kind, pool=node.pool, **options)


def _end(
    flow: Execution, value: Any, error: BaseException | None, view: View, due: Due
) -> CollectRequest:
    program, run = flow.program, flow.ctx.run_id
    payload: dict[str, Any] = {"facts": flow.facts} if flow.facts else {}
    if error is None:
        announce(program.validators)
        try:
            patch = program.schema.patch(value, view.state, program.max_value)
            return CollectRequest(run, payload | ({"patch": patch} if patch else {}), due, True)
        except BaseException as invalid:  # the schema's own validators may raise anything
            error = invalid
    traceback = caught(error)
    while isinstance(error, BaseExceptionGroup):  # a TaskGroup's own message names no cause
        error = error.exceptions[0]
    said = describe_error(error)
    if isinstance(failed := error.__cause__ or error, CallFailed):
        said = str(error) if error is failed else said
        if failed.traceback:
            traceback = f"{failed.traceback}\nThen the flow raised:\n\n{traceback or ''}"
    payload |= {"error": said} | ({"traceback": traceback} if traceback else {})
    return CollectRequest(run, payload, due, succeeded=False)
