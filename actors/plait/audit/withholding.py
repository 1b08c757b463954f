"""Comparisons end up in CI logs and reviews, so those of a sensitive run show no values."""

from dataclasses import replace
from typing import Final

from plait.audit.against import Difference, Way
from plait.audit.compare import Change, Comparison
from plait.audit.records.source import Source
from plait.machine.snapshot import Snapshot
from plait.protocol.shape import has_sensitive

WITHHELD: Final = "(withheld)"


async def is_sensitive(source: Source) -> bool:
    """A run's shapes speak for its descendants too."""
    keys = {key async for event in source.events(source.run) if (key := event.shape)}
    return any([has_sensitive(await source.shape(key)) for key in keys])


def withhold_comparison(a: Snapshot, b: Snapshot, found: Comparison) -> Comparison:
    """Only whole fields are named, since a dictionary's key is a value too."""
    if found.state is None:
        return found
    changes = [
        Change(name, {side: WITHHELD for side, each in (("a", a), ("b", b)) if name in each.state})
        for name in a.state | b.state
        if any(_within(change.field, name) for change in found.state)
    ]
    return replace(found, state=changes)


def withhold_difference(found: Difference) -> Difference:
    return replace(
        found,
        taken=_way(found.taken),
        would=_way(found.would),
        state=dict.fromkeys(found.state, WITHHELD),
        item=None if found.item is None else WITHHELD,
    )


def _within(place: str, field: str) -> bool:
    return place == field or place.startswith((f"{field}.", f"{field}["))


def _way(way: Way) -> Way:
    items = way.items and [WITHHELD] * len(way.items)
    return Way(way.text, items, way.why and WITHHELD)
