"""What `ctx.call`, `ctx.ask` and `ctx.sleep` return: a coroutine that notices a missing `await`.

Python would only warn of that, and the flow would go on without its approval or its payment.
"""

from collections.abc import Callable, Coroutine, Generator
from typing import Any, NoReturn

from plait.protocol.errors import InvalidGraph


def not_awaited(name: str) -> InvalidGraph:
    return InvalidGraph(f"The flow did not await {name!r}. Put `await` in front of it.")


class PendingCall(Coroutine[Any, Any, Any]):
    """`dropped` is called if it is let go without having been awaited, cancelled or closed."""

    def __init__(
        self, name: str, begin: Callable[[], Coroutine[Any, Any, Any]], dropped: Callable[[], None]
    ) -> None:
        self._name, self._begin, self._dropped = name, begin, dropped
        self._begun: Coroutine[Any, Any, Any] | None = None

    def send(self, value: Any) -> Any:
        return self._coroutine().send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine().throw(*error)

    def close(self) -> None:
        self._coroutine().close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine().__await__()

    def __bool__(self) -> NoReturn:
        self.close()
        raise not_awaited(self._name)

    def __repr__(self) -> str:
        return f"<{self._name}, which has to be awaited>"

    def __del__(self) -> None:
        if self._begun is None:
            self._dropped()

    def _coroutine(self) -> Coroutine[Any, Any, Any]:
        self._begun = self._begun or self._begin()
        return self._begun
