"""A layered layout: nodes in rows from the top, with a row for edges' labels between each two."""

from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean

_ACROSS, _DOWN, _MARGIN, _SWEEPS = 24, 22, 8, 9


@dataclass(eq=False, slots=True)
class Box:
    width: float
    height: float
    beside: float = 0  # room to keep free on its right
    x: float = 0  # of its centre
    y: float = 0
    row: float = 0  # the height of its row
    above: list["Box"] = field(default_factory=list, repr=False)
    below: list["Box"] = field(default_factory=list, repr=False)


def arrange(
    nodes: list[Box], edges: list[tuple[Box, Box]], labels: list[Box], last: Box | None
) -> tuple[list[list[Box]], float, float]:
    """Place the boxes. Gives those that each edge passes, ends included, and the size of it all."""
    ranks = _ranks(nodes, edges, last)
    rows: list[list[Box]] = [[] for _ in range(max(ranks.values()) + 1)]
    for node in nodes:
        rows[ranks[node]].append(node)
    routes = []
    for (source, target), label in zip(edges, labels, strict=True):
        way = 1 if ranks[target] > ranks[source] else -1
        passed = range(ranks[source] + way, ranks[target], way)
        route = [source, label, *(Box(0, 0) for _ in passed[1:]), target]
        for rank, bend in zip(passed, route[1:], strict=False):
            rows[rank].append(bend)
        for upper, lower in pairwise(route[::way]):
            upper.below.append(lower)
            lower.above.append(upper)
        routes.append(route)
    rows = [row for row in rows if row]
    _spread(rows)
    boxes = [box for row in rows for box in row]
    left = min(box.x - box.width / 2 for box in boxes) - _MARGIN
    top = float(_MARGIN)
    for row in rows:
        height = max(box.height for box in row)
        for box in row:
            box.x, box.y, box.row = box.x - left, top + height / 2, height
        top += height + _DOWN
    right = max(box.x + box.width / 2 + box.beside for box in boxes)
    return routes, right + _MARGIN, top - _DOWN + _MARGIN


def _ranks(nodes: list[Box], edges: list[tuple[Box, Box]], last: Box | None) -> dict[Box, int]:
    """By the longest path, leaving out each edge that closes a loop."""
    onward: dict[Box, list[Box]] = {node: [] for node in nodes}
    for source, target in edges:
        onward[source].append(target)
    before: dict[Box, list[Box]] = {}
    for root in nodes:
        trail = {} if root in before else {root: iter(onward[root])}
        before.setdefault(root, [])
        while trail:
            node = next(reversed(trail))
            if (to := next(trail[node], None)) is None:
                del trail[node]
            elif to not in trail:
                if to not in before:
                    trail[to] = iter(onward[to])
                before.setdefault(to, []).append(node)
    ranks: dict[Box, int] = {}
    for node in TopologicalSorter(before).static_order():
        ranks[node] = max((ranks[each] + 2 for each in before[node]), default=0)
    if last is not None:
        ranks[last] = max(rank for node, rank in ranks.items() if node is not last) + 2
    return ranks


def _spread(rows: list[list[Box]]) -> None:
    """Sweep down and up, drawing each box toward its neighbours in the row just placed."""
    for sweep in range(_SWEEPS):
        down = sweep % 2 == 0
        for row in rows if down else reversed(rows):
            for box in row:
                if near := box.above if down else box.below:
                    box.x = fmean(each.x for each in near)
            row.sort(key=lambda box: box.x)
            _separate(row)


def _separate(row: list[Box]) -> None:
    """Move boxes apart as little as will do: those that would overlap move as one block."""
    gaps = ((a.width + b.width) / 2 + a.beside + _ACROSS for a, b in pairwise(row))
    offsets = list(accumulate(gaps, initial=0.0))
    blocks: list[list[float]] = []
    for box, offset in zip(row, offsets, strict=True):
        blocks.append([box.x - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = [shift for block in blocks for shift in [fmean(block)] * len(block)]
    for box, offset, shift in zip(row, offsets, shifts, strict=True):
        box.x = shift + offset
