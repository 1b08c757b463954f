"""Printing a run's story: whole, or as it happens."""

from collections.abc import Iterable, Iterator

from plait.audit.narrator import Note
from plait.audit.story.entries import FEW, Entry
from plait.audit.story.story import Story
from plait.audit.story.text import Live, Row, is_in_crowd, rows_of, time_summary
from plait.cli.terminal import STATUS_TONES, say
from plait.dispatch.connection import Connection
from plait.protocol.events import Event
from plait.protocol.records import Child
from plait.store.store import Store


async def read_story(store: Store, run: str) -> Story:
    story = Story(run, store.shapes.read)
    async for event in store.events(run):
        await story.add(event)
    return story


async def say_story(store: Store, story: Story) -> None:
    children: dict[str, Story] = {}
    unread = [story]
    while unread:
        for child in _children(unread.pop().entries):
            children[child] = await read_story(store, child)
            unread.append(children[child])
    for row in rows_of(story.entries, children):
        say(*row)


def _children(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        if entry.child:
            yield entry.child
        for item in entry.map.told if entry.map else ():
            yield from _children(item.entries)


def without_crowds(story: Story, notes: Iterable[Note]) -> Iterator[Note]:
    """Of a large map, only the items that had trouble keep their lines."""
    told = {item for each in story.maps.values() for item in each.told}
    for note in notes:
        item = story.item_of(note.step or "")
        if item is None or all(each in told for each in item.and_outer()):
            yield note


def say_maps(story: Story) -> None:
    """Those that are large or unfinished, and the items that hold them up."""
    for found in story.maps.values():
        if found.entry.item or (found.count <= FEW and found.entry.state == "done"):
            continue
        say((f"  map at step {found.id}: ", "quiet"), f"{found.entry.name}, {found.text}")
        for item in found.told:
            if item.state in ("failed", "in_doubt"):
                state = item.state.replace("_", " ")
                say((f"    {item.title}: {state}", STATUS_TONES[item.state]))


async def say_failed_maps(connection: Connection, run: str) -> None:
    """The log is read only if there is one."""
    strands = (await connection.cache.fold(run)).strands.values()
    if any(each.fork and each.fork.items for each in strands):
        say_maps(await read_story(connection.store, run))


def say_time(story: Story, now: float) -> None:
    say(("  time: ", "quiet"), time_summary(story.clock, now))


class LiveStory:
    """A child's part is told whenever its parent hears from it."""

    def __init__(self, store: Store, run: str, live: Live | None = None, depth: int = 0) -> None:
        self._store, self._live, self._depth = store, live or Live(), depth
        self._story = Story(run, store.shapes.read)
        self._children: dict[str, LiveStory] = {}

    @classmethod
    async def after(cls, store: Store, run: str, seq: int) -> "LiveStory":
        """One that goes on from this event."""
        story = cls(store, run, live := Live())
        async for event in store.events(run):
            if event.seq > seq:
                break
            await story.rows(event)
        live.begin_afresh()
        return story

    async def rows(self, event: Event) -> list[Row]:
        rows = [*self._live.rows(await self._story.add(event), self._depth)]
        self._story.entries.clear()  # a run may be endless
        self._story.requests.clear()
        report = event.record
        if isinstance(report, Child) and not is_in_crowd(self._story.item_of(event.step or "")):
            child = self._children.pop(report.run, None)
            child = child or LiveStory(self._store, report.run, self._live, self._depth + 1)
            rows += await child.rows_until(report.head)
            if report.status != "completed":
                self._children[report.run] = child
        return rows

    async def rows_until(self, head: str) -> list[Row]:
        """As far as the event that has this hash."""
        rows, run = [], self._story.run
        async for event in self._store.events(run.id, run.seq):
            if run.head.hex() == head:
                break
            rows += await self.rows(event)
        return rows
