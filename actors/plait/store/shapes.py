"""The shapes of graphs, each stored once: as evidence, and for clients without the code."""

import json
from collections import Counter
from difflib import get_close_matches
from typing import NamedTuple

from plait.protocol.errors import UnknownGraph
from plait.protocol.names import queue_name
from plait.protocol.shape import Shape, fingerprint, shape_bytes
from plait.protocol.values import unpack
from plait.store.database import Database, execute


class ShapeRow(NamedTuple):
    key: str
    graph: str
    version: str
    first_loaded: float


async def live_workers(database: Database) -> dict[str, list[str]]:
    """Each process that has a lease, with the queues that it consumes."""
    return {id: unpack(data)["queues"] for id, data in await database.fetch("live_workers")}


async def places(database: Database) -> Counter[str]:
    """For each queue, how many steps its consumers can run at once."""
    found = Counter[str]()
    for _, data in await database.fetch("live_workers"):
        about = unpack(data)
        found.update(dict.fromkeys(about["queues"], about.get("concurrency", 0)))
    return found


class Shapes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, Shape] = {}

    async def save(self, shape: Shape) -> None:
        key, data = fingerprint(shape), shape_bytes(shape)
        await execute(self._database, "save_shape", key, shape["name"], shape["version"], data)
        self._known[key] = shape

    async def read(self, key: str) -> Shape:
        if key not in self._known:
            [[data]] = await self._database.fetch("read_shape", key)
            self._known[key] = json.loads(data)
        return self._known[key]

    async def all(self) -> list[ShapeRow]:
        """The last loaded first."""
        return [ShapeRow(*row) for row in await self._database.fetch("list_shapes")]

    async def latest(self) -> dict[tuple[str, str], str]:
        """The key of the shape that was loaded last, by graph and version."""
        return {(row.graph, row.version): row.key for row in reversed(await self.all())}

    async def history(self, graph: str, version: str) -> list[Shape]:
        """Every shape of one version, the last loaded first."""
        return [
            await self.read(key) for key, *name, _ in await self.all() if name == [graph, version]
        ]

    async def current(self, graph: str, version: str | None = None) -> Shape:
        """Of the newest version that a router is serving, or else the one loaded last."""
        rows = await self.all()
        found = [row for row in rows if row.graph == graph and version in (None, row.version)]
        if not found:
            raise UnknownGraph(_unknown(graph, version, sorted({row.graph for row in rows})))
        if len({row.version for row in found}) > 1:
            queues = set[str]().union(*(await live_workers(self._database)).values())
            by_age = dict.fromkeys(
                row.version for row in sorted(found, key=lambda r: r.first_loaded)
            )
            if served := [v for v in by_age if queue_name(graph, v, "router") in queues]:
                found = [row for row in found if row.version == served[-1]]
        return await self.read(found[0].key)


def _unknown(graph: str, version: str | None, known: list[str]) -> str:
    which = f"version {version!r} of {graph!r}" if version else f"a graph named {graph!r}"
    near = get_close_matches(graph, known) or known[:8]
    hint = f" It knows: {', '.join(map(repr, near))}." if near else ""
    return f"This log has not seen {which}.{hint} Start `plait worker APP` against it first."
