"""Checking a patch that comes from outside a run: an answer, a resolution or an edit."""

from collections.abc import Mapping
from typing import Any

from plait.client.session import Session
from plait.graph.json_checks import field_value
from plait.graph.program import Program
from plait.graph.reducers import Replace
from plait.machine.journal import LoggedCall
from plait.machine.rows import RunRow
from plait.protocol.errors import InvalidValue
from plait.protocol.patches import Patch, apply
from plait.protocol.shape import Shape


def checked_patch(shape: Shape, update: object, limit: int, *, replace: bool = False) -> Patch:
    """A patch from someone who may not have the code, checked against the JSON Schema."""
    if not isinstance(update, Mapping):
        raise InvalidValue(f"A patch must be a dict of fields (a JSON object); got {update!r:.60}.")
    patch = []
    for field, value in update.items():
        forced = isinstance(value, Replace)
        plain = field_value(shape["state"], field, value.value if forced else value, limit)
        patch.append(["replace" if forced or replace else shape["reducers"][field], field, plain])
    return patch


def checked_result(logged: LoggedCall, value: object, field: str, limit: int) -> Any:
    """Likewise for the result of a flow's call, whose schema is in the log. `field` names it."""
    own = {key: part for key, part in logged.returns.items() if key != "$defs"}
    schema = {"properties": {field: own}, "$defs": logged.returns.get("$defs", {})}
    return field_value(schema, field, value, limit)


async def check_with_code(
    session: Session, run: RunRow, patch: Patch | None, step: str | None = None
) -> bool:
    """Where the code is at hand, its validators can refuse a value before it is logged.

    Returns whether the patch is known to fit. With `step`, it is checked on that step's strand.
    """
    program = session.program(run)
    if patch and program and program.fingerprint == run.shape:
        fold = await session.connection.cache.fold(run.id, run.seq)
        view = fold.view(fold.steps[step]) if step in fold.steps else None
        check_patch(program, view.state if view else fold.state, patch)
        return True
    return not patch


def check_patch(program: Program, state: dict[str, Any], patch: Patch) -> None:
    if flaw := program.flaw(apply(state, [patch]), patch):
        raise InvalidValue(flaw.why)
