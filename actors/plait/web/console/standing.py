"""How a run stands, in the words of its badge, and which orders it would take."""

from collections.abc import Iterable
from typing import NamedTuple

from plait.client.doubts import could_repeat
from plait.client.session import Session
from plait.client.unserved import why_unserved
from plait.engine.routing import LETHAL
from plait.machine.control import can_resume, can_retry
from plait.machine.rows import Rows, RunRow
from plait.protocol.names import root_of
from plait.protocol.shape import queues_of
from plait.store.shapes import live_workers


class Badge(NamedTuple):
    tone: str
    text: str


def badge(run: RunRow, status: str | None = None, unserved: bool = False) -> Badge:
    """The log says "running" of much that a person would not. `status` is a snapshot's."""
    status = status or run.status
    if run.away:
        return Badge("quiet", "handed over")
    if unserved:
        return Badge("warn", "no worker")
    if run.stall and status in ("running", "waiting"):
        return Badge("warn", "stalled")
    if run.unwinding and status == "running":
        return Badge("warn", "undoing" if run.undo else "failing")
    if run.undo_failed:
        return Badge("bad", "undo failed")
    return Badge(status, status.replace("_", " "))


async def without_worker(session: Session, runs: Iterable[RunRow]) -> set[str]:
    """A run is folded only if some queue of its graph has no worker."""
    moving = [run for run in runs if run.status == "running" and not run.stall]
    if not moving:
        return set()
    served = set[str]().union(*(await live_workers(session.store.database)).values())
    return {
        run.id
        for run in moving
        if not served >= {run.queue, *queues_of(await session.store.shapes.read(run.shape))}
        and await why_unserved(session.connection, run.id)
    }


async def orders(session: Session, run: RunRow) -> set[str]:
    """Those that the log would take now, and that would change something."""
    if run.erased or run.away:
        return set()
    # Nobody would collect the result of a child that has ended, so its top run takes its orders.
    if run.end and run.id != root_of(run.id):
        return set()
    live = run.end is None
    possible = {
        "pause": live and not run.paused,
        "resume": live and can_resume(Rows(run)),
        "cancel": live or (run.end == "failed" and not run.undo),
        "retry": await _retry_would_help(session, run),
    }
    return {order for order, holds in possible.items() if holds}


async def _retry_would_help(session: Session, run: RunRow) -> bool:
    """Any other stall ends by itself, once code that fits is running."""
    if run.stall:
        return LETHAL in ((await session.connection.cache.fold(run.id, run.seq)).stalled or "")
    return can_retry(Rows(run)) and not await could_repeat(session, run)


def said_after(order: str, before: RunRow, after: RunRow, under_way: int) -> str:
    """What the log holds once an order has been given. It may have held that already."""
    if after.control == before.control:
        return f"Nothing was changed. The run is {badge(after).text}."
    steps = "1 step is" if under_way == 1 else f"{under_way:,} steps are"
    rest = f" {steps} still under way, and may yet take effect." if under_way else ""
    if order == "pause":
        return f"Paused.{rest}"
    if order == "cancel":
        undoing = " What it has finished is being undone." * (after.undo and after.unwinding)
        return f"Cancelled.{undoing}{rest}"
    return f"{'Resumed' if order == 'resume' else 'Taken up again'}. It is {badge(after).text}."
