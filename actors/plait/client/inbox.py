"""What needs a person, across runs: open questions and doubts, oldest first."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from plait.client.session import Session
from plait.graph.json_checks import field_schema
from plait.machine.fold import Fold
from plait.machine.journal import LoggedCall
from plait.machine.rows import StepRow, read_row
from plait.machine.snapshot import Doubt, Wait, doubt_of, moment, wait_of
from plait.protocol.names import split_ref
from plait.protocol.shape import Shape
from plait.protocol.values import clone
from plait.store import reports
from plait.store.fold_cache import LATEST

Cursor = tuple[float, str]


@dataclass(frozen=True)
class Item:
    run: str
    graph: str
    since: datetime
    about: Wait | Doubt
    answer_schema: dict[str, Any] | None


class Waiting(NamedTuple):
    fold: Fold
    step: StepRow
    cursor: Cursor


async def waiting(
    session: Session, kind: Literal["answer", "doubt"], after: Cursor | None, limit: int
) -> tuple[list[Waiting], Cursor | None]:
    """The steps, and where the next page begins if there may be one."""
    rows = await reports.attention(session.store, kind, after or (0.0, ""), limit)
    folds = await session.connection.cache.folds({split_ref(ref)[0]: LATEST for ref, *_ in rows})
    found = []
    for ref, data, since in rows:
        fold, listed = folds[split_ref(ref)[0]], read_row(StepRow, data)
        step = fold.steps.get(listed.id) if isinstance(fold, Fold) else None
        if isinstance(fold, Fold) and step and step.phase == listed.phase:
            found.append(Waiting(fold, step, (since, ref)))
    return found, (rows[-1][2], rows[-1][0]) if len(rows) == limit else None


async def page(
    session: Session, kind: Literal["answer", "doubt"], after: Cursor | None, limit: int
) -> tuple[list[Item], Cursor | None]:
    """Likewise, as plain data."""
    found, more = await waiting(session, kind, after, limit)
    items = []
    for fold, step, (since, _) in found:
        about = wait_of(fold, step) if kind == "answer" else doubt_of(fold, step)
        call, shape = fold.flows.call(step.id), await session.store.shapes.read(fold.run.shape)
        schema = answer_schema(shape, call, step.node) if kind == "answer" else None
        items.append(Item(fold.run.id, fold.run.graph, moment(since), about, schema))
    return items, more


def answer_schema(shape: Shape, call: LoggedCall | None, wait: str) -> dict[str, Any]:
    """`call` is given if it is a flow that asks."""
    if call:
        return dict(clone(call.returns))
    node = shape["nodes"].get(wait)
    if node is None or "into" not in node:
        return {}
    schema = field_schema(shape["state"], node["into"])
    if "item" in node:
        definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
        return {**schema.get("items", {}), **definitions}
    return schema
