"""An exported file as a `Source`. Each line is made anew from its bytes, and must read the same."""

import asyncio
import json
from base64 import b64decode
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Final

from plait.audit.records.export import (
    ExportLine,
    event_line,
    heading,
    last_line,
    readable,
    shape_line,
)
from plait.audit.records.json_lines import BadLine, Position, read_lines
from plait.protocol.errors import UnknownRun, UnreadableLog
from plait.protocol.events import FORMAT, Event, read_event
from plait.protocol.shape import Shape
from plait.protocol.values import brief

_BREATH: Final = 1000  # lines between chances for other tasks, and for Ctrl-C
_REMEDY: Final = "The file has been changed or damaged; get a new copy."


@dataclass(slots=True)
class _Span:
    start: Position
    events: int = 0


class FileSource:
    """It keeps in memory only the shapes, and where each run begins."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.on_scan: Callable[[int], None] | None = None  # told how many bytes have been read
        self._shapes: dict[str, Shape] = {}
        self._spans: dict[str, _Span] = {}
        self._scanned = False
        self.run: str = self._heading["run"]
        self.payloads: bool = self._heading["payloads"]  # False if it says that it has none

    async def runs(self) -> list[str]:
        await self._scan()
        return list(self._spans)

    async def count(self) -> int:
        await self._scan()
        return sum(span.events for span in self._spans.values())

    async def shape(self, fingerprint: str) -> Shape:
        await self._scan()
        if fingerprint not in self._shapes:
            raise UnreadableLog(f"{self.path} lacks the shape {brief(fingerprint)}. {_REMEDY}")
        return self._shapes[fingerprint]

    async def events(self, run: str) -> AsyncIterator[Event]:
        await self._scan()
        if run not in self._spans:
            raise UnknownRun(f"{self.path} does not hold the run {brief(run)}.")
        span, seq = self._spans[run], 0
        for place, line in read_lines(self.path, span.start):
            if line.get("type") != "shape":
                seq += 1
                yield self._event(place, line, run, seq)
                if seq == span.events:
                    return
                if seq % _BREATH == 0:
                    await asyncio.sleep(0)
        raise UnreadableLog(f"{self.path} changed while it was being read. Try again.")

    def line_of(self, run: str, seq: int) -> int | None:
        """For a message about an event. It reads the run again."""
        if span := self._spans.get(run):
            for place, line in read_lines(self.path, span.start):
                if (line.get("run"), line.get("seq")) == (run, seq):
                    return place.line
        return None

    @cached_property
    def _heading(self) -> ExportLine:
        place, line = next(read_lines(self.path, Position()), (Position(), dict[str, Any]()))
        match line:
            case {"type": "export", "format": int(format)} if format > FORMAT:
                why = f"it has format {brief(format)}, which this Plait does not know."
                raise BadLine(self.path, place.line, f"{why} Upgrade Plait.")
            case {"type": "export", "run": str(run), "payloads": bool(payloads)}:
                self._compare(place, line, heading(run, payloads), "the heading")
                return line
        why = "it is not the heading of an export" if line else "the file is empty"
        raise BadLine(self.path, place.line, f"{why}. `plait export RUN -o FILE` makes one.")

    async def _scan(self) -> None:
        """See that the file is whole and in order, before any of it is believed."""
        if self._scanned:
            return
        spans: dict[str, _Span] = {}
        shapes: dict[str, Shape] = {}
        lines = read_lines(self.path, Position())
        place, run, count, unused = next(lines, (Position(), None))[0], None, 0, None
        for place, line in lines:
            named = data.get("shape") if type(data := line.get("data")) is dict else None
            if unused and unused != named:
                raise self._bad(place, "it does not use the shape before it")
            unused = None
            match line:
                case {"type": "end"}:
                    break
                case {"type": "shape"}:
                    shape = self._shape(place, line)
                    if (unused := line["fingerprint"]) in shapes:
                        raise self._bad(place, "it repeats a shape")
                    shapes[unused] = shape
                case {"run": str(name), "seq": seq}:
                    if name != run and (name in spans or (run is None and name != self.run)):
                        raise self._bad(place, f"an event of run {brief(name)} is out of place")
                    run, span = name, spans.get(name) or spans.setdefault(name, _Span(place))
                    count, span.events = count + 1, span.events + 1
                    if seq != span.events:
                        due = f"event {span.events} of run {brief(run)}"
                        raise self._bad(place, f"{due} should be here, not {brief(seq)}")
                    if named and str(named) not in shapes:
                        raise self._bad(place, "the shape that it names is not before it")
                    if count % _BREATH == 0:
                        if self.on_scan:
                            self.on_scan(place.offset)
                        await asyncio.sleep(0)
                case _:
                    raise self._bad(place, "it is no line of an export")
        else:
            why = "the file stops here, before its last line. It was cut off; get a new copy."
            raise BadLine(self.path, place.line, why)
        if not count:
            raise self._bad(place, "there is no event before the last line")
        self._compare(place, line, last_line(count), f"the last line, after {count:,} events,")
        for place, _ in lines:
            raise self._bad(place, "it comes after the export's last line")
        self._spans, self._shapes, self._scanned = spans, shapes, True

    def _shape(self, place: Position, line: ExportLine) -> Shape:
        try:
            shape: Shape = json.loads(b64decode(line["bytes"], validate=True))
            wanted = shape_line(shape)
        except (KeyError, TypeError, ValueError, RecursionError):
            raise self._bad(place, "the bytes of its shape do not decode") from None
        self._compare(place, line, wanted, "the shape")
        return shape

    def _event(self, place: Position, line: ExportLine, run: str, seq: int) -> Event:
        what = f"event {seq} of run {brief(run)}"
        try:
            parts = line["bytes"]["envelope"], line["bytes"]["payload"]
            envelope, payload = (b64decode(part, validate=True) for part in parts)
            event = read_event(run, seq, envelope, payload)
            wanted = event_line(event)
        except (KeyError, TypeError, ValueError):
            raise self._bad(place, f"the bytes of {what} do not decode") from None
        except UnreadableLog as error:
            why = str(error).replace("Restore the log from a backup.", _REMEDY)
            raise BadLine(self.path, place.line, why) from None
        if payload and not self.payloads:
            raise self._bad(place, f"{what} has a payload, and the heading says that none has")
        self._compare(place, line, wanted, what)
        return event

    def _compare(self, place: Position, line: ExportLine, wanted: ExportLine, what: str) -> None:
        try:
            where = _difference(line, wanted)
        except RecursionError:
            raise self._bad(place, f"{what} is nested too deep") from None
        if where is not None:
            raise self._bad(place, f"{what} does not read as it should at {brief(where)}")

    def _bad(self, place: Position, why: str) -> BadLine:
        return BadLine(self.path, place.line, f"{why}. {_REMEDY}")


def _difference(found: Any, wanted: Any) -> str | None:
    """Where they first differ, as jq would name it. 1.0 may be written as 1, but true may not."""
    kind = type(wanted)
    if kind is dict and type(found) is dict:
        if found.keys() != wanted.keys():
            return f".{min(map(str, found.keys() ^ wanted.keys()))}"
        for key, value in wanted.items():
            if (where := _difference(found[key], value)) is not None:
                return f".{key}{where}"
        return None
    if kind is list and type(found) is list and len(found) == len(wanted):
        for index, value in enumerate(wanted):
            if (where := _difference(found[index], value)) is not None:
                return f"[{index}]{where}"
        return None
    if kind is float and type(found) is int and found.bit_length() < 1024:
        found = float(found)
    elif kind is int and type(found) is str:
        wanted = readable(wanted)
    return None if found == wanted and (type(found) is bool) == (kind is bool) else ""
