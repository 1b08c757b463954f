"""The servers and the sizes that the cases share, and a new process for each measurement."""

import asyncio
import multiprocessing
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, TypeVar

from benchmarks.compare.measure import Failed
from benchmarks.compare.sites import Site, new_site
from scripts.servers import POSTGRES, RABBITMQ, provide

T = TypeVar("T")
GRACE = 30  # seconds for a measurement that is out of time to say so itself


class Mode(StrEnum):
    SQLITE = "SQLite"
    POSTGRESQL = "PostgreSQL, no broker"
    DISTRIBUTED = "distributed"


@dataclass
class Rig:
    servers: ExitStack
    scale: float
    rounds: int
    timeout: float

    @cached_property
    def postgres(self) -> str:
        return self.servers.enter_context(provide(POSTGRES))

    @cached_property
    def broker(self) -> str:
        return self.servers.enter_context(provide(RABBITMQ))

    def size(self, full: int) -> int:
        """Even, since a chain and a conversation both go in pairs."""
        return 2 * max(1, round(full * self.scale / 2))

    def site(self, mode: Mode) -> AbstractContextManager[Site]:
        postgres = "" if mode is Mode.SQLITE else self.postgres
        return new_site(postgres, self.broker if mode is Mode.DISTRIBUTED else "")

    def measure(self, mode: Mode, job: Callable[..., Awaitable[T]], *args: Any) -> T:
        """What `job(site, *args)` returns on an empty log."""
        with self.site(mode) as site:
            return self.run(site, job, *args)

    def run(self, site: Site, job: Callable[..., Awaitable[T]], *args: Any) -> T:
        """In a new process, so that no measurement inherits another's heap."""
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            answer = pool.apply_async(_run, (site, job, args, self.timeout))
            try:
                return answer.get(self.timeout + GRACE)
            except (TimeoutError, multiprocessing.TimeoutError) as error:
                raise Failed(f"No result in {self.timeout:g} s.") from error


def _run(site: Site, job: Callable[..., Awaitable[T]], args: tuple[Any, ...], timeout: float) -> T:
    env = site.env
    os.environ.clear()
    os.environ.update(env)
    return asyncio.run(asyncio.wait_for(job(site, *args), timeout))
