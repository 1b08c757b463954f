"""The runs that may yet need their graph's code, which a deploy has to reckon with."""

from collections.abc import AsyncIterator
from typing import Final

from plait.dispatch.connection import Connection
from plait.machine.fold import Fold
from plait.machine.rows import ENDS, RunRow
from plait.protocol.names import split_ref
from plait.protocol.shape import may_undo

_PAGE: Final = 500
_STATUSES: Final = ("running", "waiting", "in_doubt", "paused", "failed", "cancelled")


def can_go_on(fold: Fold) -> bool:
    """Whether it is live, or a retry or an undo could take it up again."""
    known = _row_can_go_on(fold.run)
    if known is not None:
        return known
    return bool(fold.undoable) or any(step.undoable for step in fold.steps.values())


def _row_can_go_on(run: RunRow) -> bool | None:
    """None if that depends on whether it has anything to undo."""
    if run.status not in ENDS:
        return True
    if run.erased or run.away:
        return False
    if run.undo or run.end == "failed":
        return run.undo_failed or not run.undo
    # A completed run is undone only by its parent.
    return None if run.end == "cancelled" or split_ref(run.id)[0] else False


async def unfinished_runs(
    connection: Connection, graph: str, version: str | None = None
) -> AsyncIterator[list[RunRow]]:
    """In pages. Completed runs are many, so they are read only if the graph has had an undo."""
    undoes = await _has_had_an_undo(connection, graph)
    for status in (*_STATUSES, "completed") if undoes else _STATUSES:
        before = None
        while page := await connection.store.find_runs(
            _PAGE, status=status, graph=graph, version=version, before=before
        ):
            before = (page[-1].created, page[-1].id)
            page = [run for run in page if undoes or _row_can_go_on(run)]
            yield [run for run in page if await _is_unfinished(connection, run)]


async def _is_unfinished(connection: Connection, run: RunRow) -> bool:
    if (known := _row_can_go_on(run)) is not None:
        return known
    if run.end == "completed":
        parents = await connection.store.runs([split_ref(run.id)[0]])
        if not any([await _is_unfinished(connection, parent) for parent in parents.values()]):
            return False
    fold = (await connection.cache.folds({run.id: run.seq}))[run.id]
    return not isinstance(fold, Fold) or can_go_on(fold)


async def _has_had_an_undo(connection: Connection, graph: str) -> bool:
    found = await connection.store.shapes.all()
    shapes = [await connection.store.shapes.read(key) for key, name, *_ in found if name == graph]
    return any(map(may_undo, shapes))
