"""How a crowded queue is shared between priorities and tenants.

Work that is held back waits in a *line*, which is named after its queue, priority and tenant.
A line is only a value in a column, so a tenant costs nothing while it has no work.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Final

from plait.protocol.errors import InvalidValue

PRIORITIES: Final = range(1, 6)
DEFAULT_PRIORITY: Final = 3
# Whose turn it is: 1, 2, 1, 3, 1, 2, 1, 4… Each priority has twice the turns of the next.
_WHEEL: Final = [(turn & -turn).bit_length() for turn in range(1, 2 ** len(PRIORITIES))]


def check_priority(priority: object) -> int:
    if isinstance(priority, bool) or not isinstance(priority, int) or priority not in PRIORITIES:
        raise InvalidValue(
            "A priority is a whole number from 1, which gets the largest share, to 5; "
            f"got {priority!r:.60}."
        )
    return int(priority)


def line_of(queue: str, priority: int, tenant: str | None = None) -> str:
    """The name of a queue has no space, so its lines sort right after it."""
    return f"{queue} {priority}{tenant or ''}"


def queue_of(line: str) -> str:
    return line.partition(" ")[0]


def priority_of(line: str) -> int:
    return int(line.partition(" ")[2][0])


class Turns:
    """Where the taking of turns has got to, in one queue."""

    def __init__(self) -> None:
        self._place = 0
        self.last: dict[int, str] = {}  # the line that had each priority's last turn

    def deal(self, lines: Mapping[int, Sequence[str]], count: int) -> list[str]:
        """The lines that get the next turns, out of these lines of each priority."""
        waiting = {
            priority: deque(sorted(each, key=lambda it: (it <= self.last.get(priority, ""), it)))
            for priority, each in lines.items()
            if each
        }
        dealt: list[str] = []
        while waiting and len(dealt) < count:
            priority, self._place = _WHEEL[self._place], (self._place + 1) % len(_WHEEL)
            if ring := waiting.get(priority):
                dealt.append(ring[0])
                self.last[priority] = ring[0]
                ring.rotate(-1)
        return dealt
