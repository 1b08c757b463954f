"""What a server has read of the log. Requests share it, so that each reads only what is new."""

from collections.abc import Callable, Hashable
from typing import Final, Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

from plait.dispatch.connection import Connection

MOST: Final = 1024
FEWEST: Final = 4  # stay whatever they weigh, or two long runs would push each other out
MAX_BYTES: Final = 32 << 20
MAX_IDLE: Final = 3600.0


class Renewable(Protocol):
    @property
    def size(self) -> int: ...

    async def renew(self) -> bool:
        """Read what is new. False if what was read before no longer holds."""


T = TypeVar("T", bound=Renewable)


class Kept(Generic[T]):
    def __init__(self) -> None:
        self._shelves = WeakKeyDictionary[Connection, dict[Hashable, tuple[T, float]]]()

    async def read(self, connection: Connection, key: Hashable, make: Callable[[], T]) -> T:
        """As it is now."""
        shelf, now = self._shelves.setdefault(connection, {}), connection.store.now()
        kept = shelf.pop(key)[0] if key in shelf else make()
        while True:
            shelf[key] = kept, now
            self._trim(shelf, now)
            if await kept.renew():
                return kept
            kept = make()

    def _trim(self, shelf: dict[Hashable, tuple[T, float]], now: float) -> None:
        """The least recently used go first."""
        size = sum(each.size for each, _ in shelf.values())
        for key, (kept, used) in [*shelf.items()][:-1]:
            is_heavy = size > MAX_BYTES and len(shelf) > FEWEST
            if len(shelf) <= MOST and not is_heavy and now - used <= MAX_IDLE:
                return
            size -= kept.size
            del shelf[key]
