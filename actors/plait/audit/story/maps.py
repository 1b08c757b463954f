"""How a map's items are counted, wherever that is shown."""

from typing import Final

from plait.protocol.shape import Shape

_SIDE_EDGES: Final = ("error", "timeout", "yield", "call")


def tally_text(count: int, done: int, **others: int) -> str:
    parts = [f"{n:,} {name.replace('_', ' ')}" for name, n in others.items() if n]
    return ", ".join([f"{done:,} of {count:,} done", *parts])


def last_nodes(shape: Shape, join: str) -> set[str]:
    """Those that lead only to the join. In a run that has stopped, no decision takes that edge."""
    onward = [edge for edge in shape["edges"] if edge["edge"] not in _SIDE_EDGES]
    elsewhere = {edge["source"] for edge in onward if edge["to"] != join}
    return {edge["source"] for edge in onward} - elsewhere
