"""What a type checker sees of `SyncClient`. mypy checks this, and fails at a needless `ignore`."""

from collections.abc import Iterator
from typing import Any, assert_type

from pydantic import BaseModel

from plait import BulkResult, Chunk, Event, Graph, RunInfo, Snapshot, SyncClient, SyncRun


class Old(BaseModel): ...


class New(BaseModel): ...


def right(old: Graph[Old], new: Graph[New]) -> None:
    with SyncClient(namespace="shop") as client:
        run = assert_type(client.start(old, tenant="acme"), SyncRun[Old])
        assert_type(run.result(timeout="5s"), Old)
        assert_type(run.fork(at=1).result(), Old)
        assert_type(run.migrate(new).result(), New)
        assert_type(run.snapshot(), Snapshot)
        assert_type(run.follow(), Iterator[Event | Chunk])
        assert_type(client.run("a"), SyncRun[Any])
        assert_type(client.runs(status="failed"), list[RunInfo])
        assert_type(client.bulk("retry", graph=old), BulkResult)
        assert_type(client.read_stream(client.save(b"x")), Iterator[bytes])


def wrong(client: SyncClient, old: Graph[Old]) -> None:
    SyncClient(lug="x")  # type: ignore[call-arg]
    client.start(old, tenant=1)  # type: ignore[arg-type]
    client.bulk("erase", all=True)  # type: ignore[arg-type]
    client.run("a").fork()  # type: ignore[call-arg]
