"""A seed has too few runs to crowd a queue of the usual length."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from plait.dispatch import backlog
from plait.store import held


def is_crowded(seed: int) -> bool:
    return seed % 5 == 4


@contextmanager
def crowded_queues(random: Random, counts: Counter[str]) -> Iterator[None]:
    """Tiny queues, which a process may also take for full when they are not."""
    room, release, wrong = backlog.Backlog.room, held.release, random.choice([0.2, 0.6, 1])

    def guess_room(self: backlog.Backlog, *args: str | None) -> int:
        return 0 if random.random() < wrong else room(self, *args)

    async def count_release(*args):
        released = await release(*args)
        counts["released"] += len(released)
        return released

    with (
        patch.multiple(backlog, LEAST=4, PER_PLACE=0),
        patch.object(backlog.Backlog, "room", guess_room),
        patch.object(held, "release", count_release),
    ):
        yield
