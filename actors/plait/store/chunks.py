"""What bodies emit, kept for a short while. It is no part of the record, and may have gaps.

An attempt's *notes* are kept with its chunks, and so are encrypted and erased with them. A note has
only its latest value, in a row whose index is below that of any chunk.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from plait.protocol.values import pack, unpack
from plait.store.database import Records, execute
from plait.store.store import Store

KEEP: Final = 60.0
PROGRESS: Final = -1
USAGE: Final = -2


class ChunkOrigin(NamedTuple):
    """The turn of a step that emits. `claim` is the number of its claim."""

    run: str
    claim: int
    step: str
    turn: int


class Flush(NamedTuple):
    source: ChunkOrigin
    node: str
    attempt: int
    values: list[tuple[int, Any]]  # each after its index
    time: float = 0.0  # the log fills it in

    @property
    def last(self) -> int:
        return self.values[-1][0]


class Note(NamedTuple):
    source: ChunkOrigin
    kind: int  # `PROGRESS` or `USAGE`
    value: Any
    time: float = 0.0  # the log fills it in


async def write(store: Store, flushes: Sequence[Flush], notes: Sequence[Note] = ()) -> None:
    rows = [(*f.source, f.last, pack([f.node, f.attempt, f.values])) for f in flushes]
    rows += [(*note.source, note.kind, pack(note.value)) for note in notes]
    await store.write_encrypted("put_chunks", rows)


async def progress(store: Store, run: str) -> list[Note]:
    """Of a run and its descendants. Some may be from attempts that have ended."""
    found = await store.decrypted(await store.database.fetch("read_notes_under", run, PROGRESS))
    return [Note(ChunkOrigin(*at), PROGRESS, unpack(data), time) for *at, time, data in found]


async def heads(store: Store, run: str, first: int = 0) -> dict[ChunkOrigin, int]:
    """The index of the last chunk from each source in a run and its descendants.

    Claims of the run itself before the event numbered `first` are left out.
    """
    found = await store.database.fetch("chunk_heads", run, first)
    return {ChunkOrigin(*source): last for *source, last in found}


async def recent(store: Store, since: float) -> tuple[float, dict[ChunkOrigin, int]]:
    """The log's time, and the last index from each source of any run that has written since."""
    found = await store.database.fetch("recent_chunk_heads", since)
    [now] = [time for *_, time in found if time is not None]
    store.note_time(now)
    return now, {ChunkOrigin(*source): last for *source, last, time in found if time is None}


async def read(store: Store, source: ChunkOrigin, after: int) -> Records:
    """Undecoded, so that followers can share a read without sharing its values."""
    found = await store.database.fetch("read_chunks", source.run, source.claim, after)
    return await store.decrypted(found)


def decode(source: ChunkOrigin, records: Records) -> list[Flush]:
    flushes = []
    for time, data in records:
        node, attempt, values = unpack(data)
        flushes.append(Flush(source, node, attempt, values, time))
    return flushes


async def text(store: Store, run: str, step: str, turn: int) -> str:
    """All the text that a turn has got through."""
    found = await store.database.fetch("read_text_of_turn", run, step, turn)
    values = [value for (data,) in await store.decrypted(found) for _, value in unpack(data)[2]]
    return "".join(value for value in values if isinstance(value, str))


async def usage(store: Store, run: str, step: str, turn: int) -> dict[str, float]:
    """What a turn had used when that was last noted."""
    found = await store.database.fetch("read_note_of_turn", run, step, turn, USAGE)
    return next((unpack(data) for (data,) in await store.decrypted(found)), {})


async def forget(store: Store) -> None:
    await execute(store.database, "forget_old_chunks", KEEP)
