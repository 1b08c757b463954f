"""The results as an SVG: a panel of bars for each workload, each on its own linear scale."""

from collections.abc import Iterator
from html import escape

from .results import Results
from .workloads import Workload

COLUMNS, MARGIN = 2, 16
LABEL, BAR, FIGURE = 190, 180, 100  # the widths within a panel
ROW, HEAD, GAP = 20, 30, 8
PANEL = LABEL + BAR + FIGURE
PLAIT, PEER, INK = "#1f6feb", "#9aa4af", "#1f2328"


def svg(results: Results) -> str:
    databases = {system.database for system in results.systems}
    tall = HEAD + ROW * len(results.systems) + GAP * len(databases) + MARGIN
    count = len(results.workloads)
    width = 2 * MARGIN + PANEL * min(count, COLUMNS)
    height = 2 * MARGIN + tall * -(-count // COLUMNS)
    caption = (
        "Steps, or an agent's turns, a second. In brackets: times the best peer on that database."
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
        "<title>Steps a second for each system and workload</title>",
        # Its own background keeps it legible on a dark page.
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="{MARGIN}" y="{height - MARGIN}">{caption}</text>',
    ]
    for index, workload in enumerate(results.workloads):
        row, column = divmod(index, COLUMNS)
        place = f"translate({MARGIN + column * PANEL} {MARGIN + row * tall})"
        lines += [f'<g transform="{place}">', *_panel(results, workload), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _panel(results: Results, workload: Workload) -> Iterator[str]:
    yield f'<text y="14" font-size="14" font-weight="bold">{escape(workload.title)}</text>'
    top = max(results.rate(system, workload) or 1 for system in results.systems)
    y, database = HEAD, results.systems[0].database
    for system in results.systems:
        if system.database != database:
            y, database = y + GAP, system.database
        rate, ratio = results.rate(system, workload), results.ratio(system, workload)
        length = BAR * (rate or 0) / top
        missing = "failed" if results.covers(system, workload) else "not measured"
        figure = missing if rate is None else f"{rate:,.0f}"
        figure += f" ({ratio:.2f})" if ratio else ""
        colour = PEER if system.peer else PLAIT
        yield f'<text x="{LABEL - 6}" y="{y + 11}" text-anchor="end">{escape(system.title)}</text>'
        yield f'<rect x="{LABEL}" y="{y}" width="{length:.1f}" height="14" fill="{colour}"/>'
        yield f'<text x="{LABEL + length + 5:.1f}" y="{y + 11}">{figure}</text>'
        y += ROW
