"""What keeps a process from doing its work, for its probes and for whoever waits on it."""

from collections.abc import Callable

from plait.protocol.errors import Unavailable


class Health:
    """Anyone may read a probe, so a reason names no server, secret or run. Log those yourself.

    Any thread may report, clear and read.
    """

    def __init__(self) -> None:
        self._problems: dict[str, str] = {}
        self._checks: list[Callable[[], str | None]] = []
        self._mourners: list[Callable[[], object]] = []
        self.death: str | None = None  # what only a restart mends

    def report(self, part: str, reason: str) -> None:
        """The process is not ready until `clear(part)`. Only the reason is shown."""
        self._problems[part] = reason

    def clear(self, part: str) -> None:
        self._problems.pop(part, None)

    def consult(self, check: Callable[[], str | None]) -> None:
        """For a part that keeps its own account: `check` gives its reason, if it has one."""
        self._checks.append(check)

    @property
    def problem(self) -> str | None:
        reasons = {*self._problems.copy().values(), *(check() for check in self._checks)}
        return self.death or "; ".join(sorted(filter(None, reasons))) or None

    def die(self, reason: str) -> None:
        """Call it on the event loop."""
        if self.death is None:
            self.death = reason
            for mourner in self._mourners:
                mourner()

    def on_death(self, mourner: Callable[[], object]) -> None:
        self._mourners.append(mourner)
        if self.death:
            mourner()

    def require_alive(self) -> None:
        if self.death:
            raise Unavailable(
                f"This process cannot go on: {self.death}. Its log has the cause. "
                "Start it again; what was recorded is safe."
            )
