"""A graph's shape as SVG, with the path that a run took.

It has no style sheet, script or id, so it can stand alone or sit in any page. Restyle it through
`.diagram`, `.node` (with its kind, or `.terminal`), `.edge` and `.taken`.
"""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from typing import Final

from plait.audit.diagrams.layers import Box, arrange
from plait.audit.diagrams.mermaid import edge_label
from plait.audit.wording import node_text, printable
from plait.protocol.events import Event
from plait.protocol.moves import ArriveMove, CompleteMove, StepMove
from plait.protocol.names import END, START
from plait.protocol.records import Calls, Decision
from plait.protocol.shape import EdgeShape, Shape

_LINE: Final = 14  # the height of a line of a label
_LOOP: Final = 30  # how far an edge from a node to itself sticks out
_Point = tuple[float, float]


@dataclass(slots=True)
class Taken:
    """Where a run has been. Give `note` its events."""

    nodes: set[str] = field(default_factory=set)
    edges: set[tuple[str, str, str]] = field(default_factory=set)  # source, edge, target

    def note(self, event: Event) -> None:
        self.nodes.add(START)
        for call in event.record.calls if isinstance(event.record, Calls) else ():
            if call.declared:
                self.nodes.add(call.declared)
                self.edges.add((event.node or "", "call", call.declared))
        for move in event.record.moves if isinstance(event.record, Decision) else ():
            if isinstance(move, StepMove | ArriveMove | CompleteMove):
                to = END if isinstance(move, CompleteMove) else move.node
                if not isinstance(move, ArriveMove):
                    self.nodes.add(to)
                if move.source and move.edge:
                    self.edges.add((move.source, move.edge, to))


def svg(shape: Shape, taken: Taken | None = None) -> str:
    kinds: dict[str, str] = {START: "terminal"}
    kinds |= {name: node["kind"] for name, node in shape["nodes"].items() if "duty" not in node}
    edges = [edge for edge in shape["edges"] if edge["edge"] != "join"]  # strands lead there
    if taken:  # an agent's tools stand side by side, and would crowd out those that it has used
        idle = {edge["to"] for edge in edges if edge["edge"] == "call"} - taken.nodes
        idle -= {edge["to"] for edge in edges if edge["edge"] != "call"}
        kinds = {name: kind for name, kind in kinds.items() if name not in idle}
        edges = [edge for edge in edges if idle.isdisjoint((edge["source"], edge["to"]))]
    for edge in edges:
        kinds.setdefault(edge["source"], "terminal")
        kinds.setdefault(edge["to"], "terminal")
    boxes = {name: _box(name, kind) for name, kind in kinds.items()}
    loops = [edge for edge in edges if edge["source"] == edge["to"]]
    links = [edge for edge in edges if edge["source"] != edge["to"]]
    for edge in loops:
        boxes[edge["to"]].beside += _LOOP + _label_box(edge).beside
    labels = [_label_box(edge) for edge in links]
    ends = [(boxes[edge["source"]], boxes[edge["to"]]) for edge in links]
    routes, width, height = arrange(list(boxes.values()), ends, labels, boxes.get(END))

    def group(classes: str, was_taken: bool, content: str) -> str:
        look = ' opacity=".6"' if taken else ""
        if was_taken:
            classes, look = f"{classes} taken", ' stroke-width="2"'
        return f'<g class="{escape(classes)}"{look}>{content}</g>'

    def edge_group(edge: EdgeShape, content: str) -> str:
        key = edge["source"], edge["edge"], edge["to"]
        return group("edge", taken is not None and key in taken.edges, content)

    parts = [
        edge_group(edge, _link(edge, points) + _label(edge, label.x + 6, label.y))
        for edge, label, points in zip(links, labels, _points(routes), strict=True)
    ]
    used = dict.fromkeys(boxes, 0.0)
    for edge in loops:
        used[edge["to"]] += _LOOP
        parts.append(edge_group(edge, _loop(edge, boxes[edge["to"]], used[edge["to"]])))
        used[edge["to"]] += _label_box(edge).beside
    for name, kind in kinds.items():
        was_taken = taken is not None and name in taken.nodes
        parts.append(group(f"node {kind}", was_taken, _node(name, kind, boxes[name])))
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="diagram" role="img" {size} '
        'font-family="ui-monospace, Menlo, Consolas, monospace" fill="currentColor">'
        f"<title>The graph {_text(shape['name'])}</title>{''.join(parts)}</svg>"
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _columns(text: str) -> int:
    return sum(2 if ord(each) >= 0x2E80 else 1 for each in printable(text))


def _short(name: str) -> str:
    return node_text(name) if len(name) <= 28 else name[:27] + "…"


def _box(name: str, kind: str) -> Box:
    if kind == "terminal":
        return Box(max(64, _columns(_short(name)) * 7 + 24), 26)
    return Box(max(92, _columns(_short(name)) * 8 + 26), 44)


def _lines(edge: EdgeShape) -> list[str]:
    return textwrap.wrap(edge_label(edge) or "", 18, max_lines=4, placeholder="…")


def _label_box(edge: EdgeShape) -> Box:
    lines = _lines(edge)
    beside = max((_columns(line) * 6.7 + 6 for line in lines), default=0)
    return Box(0, len(lines) * _LINE, beside)


def _points(routes: list[list[Box]]) -> Iterator[list[_Point]]:
    """Edges that meet one side of a node are spread along it, in the order of their far ends."""
    sides: dict[tuple[Box, bool], list[Box]] = {}
    for route in routes:
        for box, near in (route[0], route[1]), (route[-1], route[-2]):
            sides.setdefault((box, near.y > box.y), []).append(near)

    def port(box: Box, near: Box) -> _Point:
        below = near.y > box.y
        side = sorted(sides[box, below], key=lambda each: each.x)
        gap = min(22, (box.width - 20) / len(side))
        x = box.x + gap * (side.index(near) - (len(side) - 1) / 2)
        return x, box.y + box.height / (2 if below else -2)

    for first, *between, last in routes:
        way = 1 if last.y > first.y else -1
        bends = [(box.x, box.y + way * half * box.row) for box in between for half in (-0.5, 0.5)]
        yield [port(first, between[0]), *bends, port(last, between[-1])]


def _link(edge: EdgeShape, points: list[_Point]) -> str:
    x, y = points[-1]
    base = y - 7 if y > points[0][1] else y + 7
    path = "M{:.1f} {:.1f}".format(*points[0])
    for (x1, y1), (x2, y2) in pairwise([*points[:-1], (x, base)]):
        middle = (y1 + y2) / 2
        path += f"C{x1:.1f} {middle:.1f} {x2:.1f} {middle:.1f} {x2:.1f} {y2:.1f}"
    return _arrow(edge, path, [(x, y), (x - 4, base), (x + 4, base)])


def _loop(edge: EdgeShape, box: Box, reach: float) -> str:
    x, y = box.x + box.width / 2, box.y
    far = x + reach - 14
    path = f"M{x:.1f} {y - 10:.1f}H{far:.1f}a10 10 0 0 1 0 20H{x + 7:.1f}"
    head = [(x, y + 10), (x + 7, y + 6), (x + 7, y + 14)]
    return _arrow(edge, path, head) + _label(edge, x + reach + 2, y)


def _arrow(edge: EdgeShape, path: str, head: list[_Point]) -> str:
    usual = edge["edge"].isdecimal() or edge["edge"] == "fork"
    dashes = "" if usual else ' stroke-dasharray="4 4"'
    corners = " ".join(f"{x:.1f},{y:.1f}" for x, y in head)
    return (
        f'<path d="{path}" fill="none" stroke="currentColor"{dashes}/><polygon points="{corners}"/>'
    )


def _label(edge: EdgeShape, x: float, y: float) -> str:
    lines = _lines(edge)
    top = y - len(lines) * _LINE / 2 + 11
    return "".join(
        f'<text x="{x:.1f}" y="{top + n * _LINE:.1f}" font-size="11">{_text(line)}</text>'
        for n, line in enumerate(lines)
    )


def _node(name: str, kind: str, box: Box) -> str:
    def text(role: str, down: int, size: int, content: str) -> str:
        return (
            f'<text class="{role}" x="{box.x:.1f}" y="{box.y + down:.1f}" font-size="{size}" '
            f'text-anchor="middle">{_text(content)}</text>'
        )

    outline = (
        f"<title>{_text(node_text(name))}</title>"
        f'<rect x="{box.x - box.width / 2:.1f}" y="{box.y - box.height / 2:.1f}" '
        f'width="{box.width:.0f}" height="{box.height:.0f}" rx="{13 if kind == "terminal" else 7}" '
        'fill="none" stroke="currentColor"/>'
    )
    if kind == "terminal":
        return outline + text("name", 4, 11, _short(name))
    return outline + text("name", -2, 13, _short(name)) + text("kind", 13, 10, kind)
