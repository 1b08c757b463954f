"""Keeping suspects apart, so that code which kills its process takes little else with it.

A suspect is a step that was under way when its process died. Most are innocent, so they are not
tried one by one at first: each death splits its suspects into four groups, which take turns. From
the third death on, a suspect runs alone. No suspect runs beside another step's tool with an effect.
"""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from typing import Final

from plait.machine.steps import ALONE_AFTER

GROUPS: Final = 4
PATIENCE: Final = 30.0  # the least time for which one step may keep others waiting
_RECHECK: Final = 1.0


@dataclass(eq=False, slots=True)
class Permit:
    deaths: int
    acts: bool  # it has an effect
    until: float = 0.0  # from then on, nobody stands back for it


class Quarantine:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: set[Permit] = set()
        self._waiting: dict[Permit, asyncio.Future[None]] = {}  # in order of arrival
        self._suspects: dict[Permit, float] = {}  # running or waiting, and since when
        self._crowds = Counter[int]()  # the most suspects that there have been, by their deaths
        self._timer: asyncio.TimerHandle | None = None

    async def enter(self, permit: Permit) -> None:
        """Wait for its turn. Call `leave` afterwards, whatever came of this."""
        if permit.deaths:
            self._suspects[permit] = self._loop.time()
            crowd = sum(each.deaths == permit.deaths for each in self._suspects)
            self._crowds[permit.deaths] = max(self._crowds[permit.deaths], crowd)
        if not self.try_enter(permit):
            admitted = self._waiting[permit] = self._loop.create_future()
            self._review()
            await admitted

    def try_enter(self, permit: Permit) -> bool:
        if not self._suspects:
            self._admit(permit)
        return not self._suspects

    def probation(self, permit: Permit, survived: float) -> None:
        """A suspect is cleared once it has run for twice as long as it had at the last death."""
        permit.until = max(permit.until, self._loop.time() + 2 * survived)

    def leave(self, permit: Permit) -> None:
        self._running.discard(permit)
        if self._suspects:
            self._waiting.pop(permit, None)
            self._suspects.pop(permit, None)
            self._review()

    def _admit(self, permit: Permit) -> None:
        # The longer a suspect has waited, the longer new steps are stood back for. So it cannot
        # starve behind a stream of long tools, and one tool that hangs does not stop the rest.
        now = self._loop.time()
        waited = 0.0 if permit.deaths else now - next(iter(self._suspects.values()), now)
        permit.until = now + max(PATIENCE, waited)
        self._running.add(permit)

    def _review(self) -> None:
        now = self._loop.time()
        for cleared in [p for p in self._suspects if p in self._running and p.until <= now]:
            del self._suspects[cleared]
            cleared.deaths = 0
        ahead: dict[tuple[int, bool], Permit] = {}  # one of each sort that has the right of way
        for permit, admitted in list(self._waiting.items()):
            if admitted.done() or any(_clash(permit, other) for other in ahead.values()):
                continue
            if obstacles := self._obstacles(permit, now):
                if all(each.until > now for each in obstacles):
                    ahead[permit.deaths, permit.acts] = permit
            else:
                del self._waiting[permit]
                self._admit(permit)
                admitted.set_result(None)
        if not self._suspects:
            self._crowds.clear()
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(_RECHECK, self._review) if self._waiting else None

    def _obstacles(self, permit: Permit, now: float) -> list[Permit]:
        suspects = [each for each in self._suspects if each in self._running]
        if not permit.deaths:
            return [each for each in suspects if _clash(permit, each)]
        if len(suspects) >= math.ceil(self._crowds[permit.deaths] / GROUPS):
            return suspects
        # A long step with no effect is not waited for: the worst that it risks is to run again.
        return [e for e in self._running if _clash(permit, e) and (e.acts or e.until > now)]


def _clash(one: Permit, other: Permit) -> bool:
    if max(one.deaths, other.deaths) >= ALONE_AFTER:
        return True
    if one.deaths and other.deaths:
        return (one.deaths, one.acts) != (other.deaths, other.acts)
    return bool(one.deaths and other.acts) or bool(other.deaths and one.acts)
