"""Where chunks, progress and usage so far go. They are dropped rather than slow or fail a body."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from plait.diagnostics import logger
from plait.graph.outcomes import describe_error
from plait.protocol.values import pack
from plait.store import chunks
from plait.store.chunks import PROGRESS, USAGE, ChunkOrigin, Flush, Note
from plait.store.store import Store
from plait.tasks import Tasks

EVERY: Final = 0.03
NOTE_EVERY: Final = 0.25
MAX_FLUSH: Final = 1 << 20  # bytes that an attempt may have waiting
MAX_STREAM: Final = 16 << 20  # and that it may send in all
MAX_STREAMED: Final = 1 << 18  # characters that are kept for its outcome
_OVERHEAD: Final = 8  # of a chunk, so that empty ones count
_PATIENCE: Final = 1.0  # how long an outcome waits for its last chunks


def streamed(text: str) -> dict[str, Any]:
    """What the payload of an unsuccessful outcome says of the text that its attempt emitted."""
    return {"streamed": text[:MAX_STREAMED], "incomplete": True} if text else {}


class Stream:
    """One attempt's chunks and notes. What a context calls may be called from any thread."""

    def __init__(
        self, streams: "Streams", source: ChunkOrigin, node: str, attempt: int, *, live: bool
    ) -> None:
        self._streams, self._about, self._live = streams, (source, node, attempt), live
        self._lock = threading.Lock()
        self._waiting: list[tuple[int, Any]] = []
        self._text: list[str] = []
        self._count = self._characters = self._sent = self._size = 0
        self.heard = 0.0  # when it last reported anything, by `time.monotonic`
        self.meter: Callable[[], dict[str, float]] = dict  # gives its usage so far
        self._progress: list[Any] = []  # the last value, until it is taken
        self._usage: dict[str, float] = {}  # as it was last taken
        self._noted = self._metered = False
        self._next_notes = 0.0

    @property
    def has_notes(self) -> bool:
        return self._live and self._noted

    @property
    def text(self) -> str:
        with self._lock:
            return "".join(self._text)

    def beat(self) -> None:
        self.heard = time.monotonic()

    def report(self, progress: Any) -> None:
        self.beat()
        with self._lock:
            self._progress = [progress]
            if self._live and not self._noted:
                self._streams.wake(self)
            self._noted = True

    def note_usage(self) -> None:
        self._noted = self._metered = True
        self._next_notes = 0.0
        if self._live:
            self._streams.wake(self)

    def emit(self, value: Any) -> None:
        self.beat()
        size = len(pack(value)) + _OVERHEAD
        with self._lock:
            index, self._count = self._count, self._count + 1
            if value and isinstance(value, str) and self._characters < MAX_STREAMED:
                self._text.append(value[:MAX_STREAMED])
                self._characters += len(value)
            if self._live and self._size + size <= min(MAX_FLUSH, MAX_STREAM - self._sent):
                if not self._waiting:
                    self._streams.wake(self)
                self._waiting.append((index, value))
                self._size += size

    def take(self) -> Flush | None:
        with self._lock:
            values, self._waiting = self._waiting, []
            self._sent, self._size = self._sent + self._size, 0
        return Flush(*self._about, values) if values else None

    def take_notes(self) -> list[Note]:
        """Those that have changed, unless some were taken just now."""
        if not self.has_notes or (now := time.monotonic()) < self._next_notes:
            return []
        with self._lock:
            progress, self._progress = self._progress, []
        notes = [Note(self._about[0], PROGRESS, value) for value in progress]
        if self._metered and (usage := self.meter()) != self._usage:
            self._usage = usage
            notes.append(Note(self._about[0], USAGE, usage))
        if notes:
            self._next_notes = now + NOTE_EVERY
        return notes

    def end(self) -> None:
        """Nothing more is sent."""
        self._live, self.meter = False, dict  # the meter holds the context, and so its state

    async def close(self) -> None:
        """Call it before the outcome is logged."""
        was_live = self._live
        self.end()
        if was_live and self._count:
            await self._streams.flush_now(self)


class Streams:
    """Writes what all attempts of a process have emitted, in one transaction at a time."""

    def __init__(self, store: Store) -> None:
        self._store, self._loop = store, asyncio.get_running_loop()
        self._due: set[Stream] = set()
        self._noting: set[Stream] = set()
        self._writing = asyncio.Lock()
        self._tasks = Tasks()
        self._planned = self._polling = self._failing = self._stopped = False

    def wake(self, stream: Stream) -> None:
        with suppress(RuntimeError):  # a thread has outlived the loop
            self._loop.call_soon_threadsafe(self._plan, stream)

    async def flush_now(self, stream: Stream) -> None:
        self._due.add(stream)
        await asyncio.wait([self._tasks.spawn(self._flush())], timeout=_PATIENCE)

    async def stop(self) -> None:
        self._stopped = True
        await self._tasks.cancel()

    def _plan(self, stream: Stream) -> None:
        self._due.add(stream)
        if not self._planned and not self._stopped:
            self._planned = True
            self._tasks.spawn(self._flush_soon())

    async def _flush_soon(self) -> None:
        await asyncio.sleep(EVERY)
        self._planned = False
        await self._flush()

    async def _poll(self) -> None:
        """A provider's counts change with no word to us, and progress may have been held back."""
        try:
            while self._noting:
                await asyncio.sleep(NOTE_EVERY)
                self._noting = {stream for stream in self._noting if stream.has_notes}
                self._due |= self._noting
                await self._flush()
        finally:
            self._polling = False

    async def _flush(self) -> None:
        async with self._writing:
            due, self._due = self._due, set()
            self._noting |= {stream for stream in due if stream.has_notes}
            if self._noting and not self._polling and not self._stopped:
                self._polling = True
                self._tasks.spawn(self._poll())
            flushes = [flush for stream in due if (flush := stream.take())]
            try:
                notes = [note for stream in due for note in stream.take_notes()]
                if flushes or notes:
                    await chunks.write(self._store, flushes, notes)
                    self._failing = False
            except Exception as error:
                if not self._failing:
                    logger().warning("chunks were dropped", error=describe_error(error))
                self._failing = True
