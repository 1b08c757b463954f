"""What a batch leaves to be written, and the messages to publish once that is committed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

from plait.hooks import Changes
from plait.machine.batch import Batch
from plait.machine.rows import RunRow, StepRow, pack_row
from plait.protocol.messages import Nudge
from plait.protocol.names import step_ref
from plait.protocol.shares import line_of

Record = tuple[Any, ...]
# How many messages one commit may add to a queue, given the line of a run that is under way.
Room = Callable[[str, str | None], int]
_FIRST_STEP: Final = 2  # events: a start and a decision
STALL_RECHECK: Final = 5.0  # seconds until code that did not fit a run is offered it again


@dataclass(slots=True)
class Writes:
    """Table rows, in the columns of the queries of the same names."""

    insert_events: list[Record] = field(default_factory=list)
    insert_runs: list[Record] = field(default_factory=list)
    update_runs: list[Record] = field(default_factory=list)
    upsert_steps: list[Record] = field(default_factory=list)
    delete_steps: list[Record] = field(default_factory=list)


def changes(batch: Batch, room: Room | None = None) -> tuple[Writes, Changes]:
    """A row whose time has come is marked as sent, and its message goes out after the commit.

    If its queue has no room, it is held back in the line of its run's priority and tenant.
    """
    writes, news, now = (
        Writes(),
        Changes(ended=batch.ended, freed_lanes=batch.lanes.freed),
        batch.now,
    )
    added: dict[str, int] = {}

    def place(queue: str, run: RunRow, *, announced: bool = True) -> tuple[str, bool]:
        added[queue] = added.get(queue, 0) + 1
        line = line_of(queue, run.priority, run.tenant)
        # Without a message, what was held back must not come to count as sent.
        passes = announced and run.seq > _FIRST_STEP
        if room is None or added[queue] <= room(queue, line if passes else None):
            return queue, True
        news.held.add(line)
        return line, False

    first_new: dict[str, int] = {}
    for event, token in batch.events:
        first_new.setdefault(event.run, event.seq)
        news.events.append(event)
        writes.insert_events.append(
            (event.run, event.seq, token, event.envelope_bytes, event.payload_bytes)
        )

    for run in batch.changed_runs.values():
        wake = now + STALL_RECHECK if (run.id, None) in batch.put_off else run.wake
        first, due, queue = first_new.get(run.id, 0), wake is not None and wake <= now, run.queue
        nudges = max(run.input, run.control) >= first or not run.unrouted
        line, sent = place(queue, run, announced=nudges) if due else (queue, False)
        record = (run.id, run.graph, run.version, run.status, run.created, line, sent, wake)
        if first == 1:
            writes.insert_runs.append((*record, pack_row(run), run.tenant))
        else:
            writes.update_runs.append((*record, pack_row(run)))
        news.runs.append(run)
        if sent and nudges:
            news.messages.append((queue, Nudge(run.id, run.seq)))
        elif wake is not None and not due:
            news.timers.append(wake)

    for key, step in batch.changed_steps.items():
        rows, ref = batch.runs[key[0]], step_ref(*key)
        if step.id not in rows.steps:
            writes.delete_steps.append((ref,))
            continue
        wake = now + STALL_RECHECK if key in batch.put_off else step.wake
        lane = batch.lanes.waiting.get(key)
        line, sent = lane or step.queue, False
        if wake is not None and wake <= now and lane is None:
            wake, (line, sent) = now, place(step.queue, rows.run)
            if sent:
                news.messages.append((step.queue, step.command(rows.run.id, rows.run.seq)))
        elif wake is not None and lane is None:
            news.timers.append(wake)
        writes.upsert_steps.append((ref, line, sent, wake, *step_columns(step)))
    return writes, news


def step_columns(step: StepRow) -> Record:
    """The columns that follow from the row alone."""
    lingerer = step.lingering[0][1] if step.lingering else None
    since = step.attention and (step.ended if step.phase == "doubt" else step.began)
    return step.queue, step.holder, lingerer, step.attention, since, pack_row(step)
