"""Finding runs by what a user asks for. It imports no graph code, so `plait ls` starts quickly."""

from collections.abc import Mapping
from typing import Any, get_args

from plait.machine.rows import Status
from plait.machine.snapshot import RunInfo
from plait.protocol.errors import InvalidValue
from plait.protocol.names import check_labels, check_name, check_tenant
from plait.store.store import Store


def check_filter(
    status: str | None, graph: str | None, tenant: str | None, labels: Mapping[str, str] | None
) -> dict[str, Any]:
    """The arguments for `Store.find_runs`."""
    if status is not None and status not in get_args(Status):
        raise InvalidValue(
            f"There is no status {status!r:.40}. Use: {', '.join(get_args(Status))}."
        )
    return {
        "status": status,
        "graph": None if graph is None else check_name(graph, "A graph's name"),
        "tenant": check_tenant(tenant),
        "labels": check_labels(labels),
    }


async def list_runs(store: Store, wanted: Mapping[str, Any], limit: int | None) -> list[RunInfo]:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidValue(f"limit must be a whole number; got {limit!r:.40}.")
    rows = await store.find_runs(1 << 62 if limit is None else min(limit, 1 << 62), **wanted)
    return [RunInfo.of(row) for row in rows]
