"""What a client and its runs share: the wire, and whichever graphs are known by their code."""

import asyncio
from collections.abc import Sequence
from typing import Any, Final

from plait.core.appends import Append, Receipt
from plait.core.errors import InvalidValue, Unavailable
from plait.core.names import check_name
from plait.core.rows import RunRow
from plait.core.values import check_value
from plait.graph.program import Program
from plait.wire import Settings, Wire
from plait.wire.history import unknown_run

PATIENCE: Final = 30.0


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.programs: dict[tuple[str, str], Program] = {}
        self.opened: Wire | None = None

    @property
    def wire(self) -> Wire:
        if self.opened is None:
            raise Unavailable("The client or runtime is not open. Use it inside `async with`.")
        return self.opened

    def program(self, run: RunRow) -> Program | None:
        return self.programs.get((run.graph, run.version))

    async def row(self, run: str) -> RunRow:
        found = await self.wire.log.runs([run])
        if run not in found:
            raise unknown_run(run)
        return found[run]

    async def write(self, appends: Sequence[Append]) -> list[Receipt]:
        log = self.wire.log
        try:
            async with asyncio.timeout(PATIENCE):
                receipts = await log.append_all(appends)
        except TimeoutError:
            cause = f" {log.writer.outage}" if log.writer.outage else ""
            raise Unavailable(
                f"The log did not answer within {PATIENCE:g} s, so this may or may not be "
                f"recorded. With the same id it is safe to repeat.{cause}"
            ) from None
        for append, receipt in zip(appends, receipts, strict=True):
            if receipt.refusal == "unknown_run":
                raise unknown_run(append.run)
        return receipts


def signed(by: str | None, reason: str | None, **content: Any) -> dict[str, Any]:
    """A payload that says on whose word something is done."""
    if by is not None:
        content["by"] = check_name(by, "by")
    if reason is not None:
        if not isinstance(reason, str):
            raise InvalidValue(f"reason must be text; got {reason!r:.60}.")
        check_value({"reason": reason}, "the request", 64 << 10)
        content["reason"] = reason
    return content
