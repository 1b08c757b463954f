"""Running the user's routing code: edges, `ask`, `over`, keys, validators and defaults."""

from collections.abc import Callable
from typing import TypeVar

from plait.graph.watch import watched
from plait.wire import Wire

T = TypeVar("T")


class _Watch:
    def __init__(self, wire: Wire, run: str) -> None:
        self._wire, self._run = wire, run

    def entering(self, code: str) -> None: ...

    def raised(self, error: BaseException, traceback: str) -> None:
        self._wire.causes.note(self._run, traceback, error)


def run_routing(wire: Wire, run: str, work: Callable[[], T]) -> T:
    return watched(_Watch(wire, run), work)
