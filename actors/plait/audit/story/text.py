"""A story as lines for a terminal. A bar marks what someone said, so none can pass for Plait's."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from plait.audit.story.clock import ACTIVITIES, Clock
from plait.audit.story.entries import FEW, TROUBLE, Entry, Item, Line, Map, News
from plait.audit.story.story import Story
from plait.audit.wording import span_text
from plait.machine.snapshot import moment

Row = list[tuple[str, str]]
"""The parts of one line, each with its tone."""

_CLOCK: Final = " " * 10
_MARGIN: Final = " " * 17
_RESULT: Final = 300  # characters of a result or a change
_AGAIN: Final = 60  # characters of a heading that is repeated
_STATE_TONES: Final = {"failed": "bad", "doubt": "warn"}


def rows_of(
    entries: Iterable[Entry], children: Mapping[str, Story], depth: int = 0
) -> Iterator[Row]:
    """Each entry's lines together, however they were interleaved with others."""
    for entry in entries:
        lines = [*entry.lines, *filter(None, [entry.standing])]
        if entry.map:
            yield _heading(entry, depth, f"{entry.name}: {entry.map.text}")
            yield from _items(entry.map, children, depth)
            continue
        # A sub-agent's story comes after its approval, and before its result.
        inner = children.get(entry.child or "")
        cut = next((n for n, line in enumerate(lines) if line.is_last), len(lines))
        yield from _entry(entry, lines[:cut] if inner else lines, depth, entry.heading)
        if inner:
            yield from rows_of(inner.entries, children, depth + 1)
            yield from _entry(entry, lines[cut:], depth, None)


class Live:
    """Lines as they come. When they turn to an earlier entry, it is named again."""

    def __init__(self) -> None:
        self._last: Entry | None = None
        self._unnamed: set[Entry] = set()  # replies, whose heading waits for their first line

    def rows(self, news: list[News], depth: int = 0) -> Iterator[Row]:
        lines: dict[Entry, list[Line]] = {}
        for entry, line in news:
            lines.setdefault(entry, []).extend([line] if line else [])
            if line is None:
                self._unnamed.add(entry)
        for entry, own in lines.items():
            if is_in_crowd(entry.item) and not any(line.tone in TROUBLE for line in own):
                self._unnamed.discard(entry)
            elif own or entry.kind != "model":
                yield from _entry(entry, own, depth, self._name(entry))
                self._last = entry

    def begin_afresh(self) -> None:
        """The lines so far were not printed, so the next has to name its entry."""
        self._last = None

    def _name(self, entry: Entry) -> str | None:
        where = f"{entry.item.title}: " if entry.item else ""
        if entry in self._unnamed:
            self._unnamed.remove(entry)
            return where + entry.heading
        return None if entry is self._last else f"… {where}{_cut(entry.heading, _AGAIN)}"


def time_summary(clock: Clock, now: float | None) -> str:
    spent = sorted(clock.spent(now).items(), key=lambda each: -each[1])
    parts = [f"{ACTIVITIES[name]} {span_text(time)}" for name, time in spent if time >= 0.0005]
    return span_text(sum(time for _, time in spent)) + (f" ({', '.join(parts)})" if parts else "")


def _items(found: Map, children: Mapping[str, Story], depth: int) -> Iterator[Row]:
    for item in (told := found.told):
        state = item.state.replace("_", " ")
        tone = {"failed": "bad", "in_doubt": "warn"}.get(item.state, "quiet")
        yield [(_CLOCK + _indent(depth + 1), "quiet"), (f"{item.title}: {state}", tone)]
        yield from rows_of(item.entries, children, depth + 1)
    if (more := len(found.troubled) - len(told)) > 0:
        yield [(f"{_CLOCK}{_indent(depth + 1)}and {more:,} more that had trouble", "warn")]


def _entry(entry: Entry, lines: list[Line], depth: int, name: str | None) -> Iterator[Row]:
    depth += entry.is_inner
    rows = [row for line in lines for row in _line(entry, line)]
    if name is not None:
        heading = _heading(entry, depth, name)
        if lines and lines[0].kind == "speech" and entry.kind in ("user", "model"):
            heading += [(" " * bool(name), "plain"), *rows.pop(0)]
        elif lines and lines[-1].kind == "speech" and not lines[-1].text:
            heading += [(" ", "plain"), *rows.pop()]
        yield heading
    for row in rows:
        if row:
            yield [(f"{_MARGIN}{_indent(depth)}  ", "quiet"), *row]
    for file in entry.files if any(line.is_last for line in lines) else ():
        about = f"file {file['name']} ({file['media_type']}, {file['id']})"
        yield [(f"{_MARGIN}{_indent(depth)}  {about}", "quiet")]


def _heading(entry: Entry, depth: int, name: str) -> Row:
    margin = f"{moment(entry.time):%H:%M:%S}  {_indent(depth)}{entry.kind:<7}"
    return [(margin, "quiet"), (name, _STATE_TONES.get(entry.state, "title"))]


def _line(entry: Entry, line: Line) -> list[Row]:
    if line.kind == "speech":
        parts = line.text.expandtabs(4).split("\n") if line.text else []
        rows = [[("│ ", "quiet"), (part, "plain")] for part in parts] or [[]]
    elif line.kind == "remark":
        rows = [[("! " * (line.tone in TROUBLE) + line.text, line.tone)]]
    else:
        rows = [[("→ " * (line.kind == "result"), "quiet"), (_cut(line.text, _RESULT), line.tone)]]
    if line.is_last and (figures := entry.figures):
        rows[-1].append((f"{'  ' * bool(rows[-1])}({', '.join(figures)})", "quiet"))
    return rows


def is_in_crowd(item: Item | None) -> bool:
    return item is not None and any(each.map.count > FEW for each in item.and_outer())


def _indent(depth: int) -> str:
    return "    " * depth


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
