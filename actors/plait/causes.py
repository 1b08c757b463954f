"""The exceptions behind the tracebacks that this process has logged lately."""

from typing import Final

from plait.protocol.names import root_of

_KEPT: Final = 256  # each holds its frames, and so a state


class Causes:
    def __init__(self) -> None:
        self._errors: dict[tuple[str, str], BaseException] = {}

    def note(self, run: str, traceback: str, error: BaseException) -> None:
        self._errors.pop(key := (root_of(run), traceback), None)
        self._errors[key] = error
        if len(self._errors) > _KEPT:
            del self._errors[next(iter(self._errors))]

    def of(self, run: str, traceback: str | None) -> BaseException | None:
        return self._errors.get((root_of(run), traceback or ""))

    def last(self, run: str) -> BaseException | None:
        """The last one in the run's family."""
        root = root_of(run)
        return next((e for (of, _), e in reversed(self._errors.items()) if of == root), None)
