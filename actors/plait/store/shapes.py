"""The shapes of graphs, each stored once: as evidence, and for clients without the code."""

import json
from difflib import get_close_matches

from plait.protocol.errors import UnknownGraph
from plait.protocol.names import queue_name
from plait.protocol.shape import Shape, fingerprint, shape_bytes
from plait.protocol.values import unpack
from plait.store.database import Database, execute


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

    async def history(self, graph: str, version: str) -> list[Shape]:
        """Every shape of one version, the last loaded first."""
        found = await self._database.fetch("list_shapes")
        return [await self.read(key) for key, *name, _ in found if name == [graph, version]]

    async def current(self, graph: str, version: str | None = None) -> Shape:
        """Of the newest version that a router is serving, or else the one loaded last."""
        everything = await self._database.fetch("list_shapes")
        found = [each for each in everything if each[1] == graph and version in (None, each[2])]
        if not found:
            raise UnknownGraph(_unknown(graph, version, sorted({each[1] for each in everything})))
        if len({each[2] for each in found}) > 1:
            workers = await self._database.fetch("live_workers")
            queues = {queue for _, data in workers for queue in unpack(data)["queues"]}
            by_age = dict.fromkeys(each[2] for each in sorted(found, key=lambda each: each[3]))
            if served := [v for v in by_age if queue_name(graph, v, "router") in queues]:
                found = [each for each in found if each[2] == served[-1]]
        return await self.read(found[0][0])


def _unknown(graph: str, version: str | None, known: list[str]) -> str:
    which = f"version {version!r} of {graph!r}" if version else f"a graph named {graph!r}"
    near = get_close_matches(graph, known) or known[:8]
    hint = f" It knows: {', '.join(map(repr, near))}." if near else ""
    return f"This log has not seen {which}.{hint} Start `plait worker APP` against it first."
