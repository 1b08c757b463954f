"""PostgreSQL, RabbitMQ and an S3 server for tests and development. See docs/contributing.md."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from . import containers, native, programs
from .base import POSTGRES, RABBITMQ, S3, Kind, NoServer, Server

__all__ = [
    "POSTGRES",
    "RABBITMQ",
    "S3",
    "Kind",
    "NoServer",
    "Server",
    "given",
    "private",
    "provide",
]


def given(kind: Kind) -> str | None:
    """The URL of a server that the environment names."""
    if url := os.environ.get(kind.variable):
        return url
    url = os.environ.get(kind.setting, "")
    return url if url.startswith(kind.schemes) else None


@contextmanager
def private(kind: Kind) -> Iterator[Server]:
    """A new, empty server, which is stopped and deleted afterwards."""
    server: Server
    if kind is S3:
        server = native.MinIO(programs.locate(kind))
    elif containers.engine_answers():
        server = containers.Container(kind)
    elif kind is POSTGRES:
        server = native.Postgres(programs.locate(kind))
    else:
        server = native.RabbitMQ(programs.locate(kind))
    try:
        server.start()
        yield server
    finally:
        server.remove()


@contextmanager
def provide(kind: Kind) -> Iterator[str]:
    """The URL of the given server, or else of a private one."""
    if url := given(kind):
        yield url
    else:
        with private(kind) as server:
            yield server.url
