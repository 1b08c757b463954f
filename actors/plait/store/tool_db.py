"""`ctx.db`: what a transactional tool may do with its transaction."""

import asyncio
import re
import threading
from collections.abc import Sequence
from typing import Any, Final

from plait.protocol.errors import InvalidValue
from plait.store.database import ToolTransaction

_CONTROL: Final = re.compile("ABORT|BEGIN|COMMIT|END|PREPARE|RELEASE|ROLLBACK|SAVEPOINT|START")
_IN_CODE: Final = re.compile(r"--[^\n\r]*|/\*|\w+")
_IN_COMMENT: Final = re.compile(r"/\*|\*/")


class Handle:
    def __init__(self, session: ToolTransaction) -> None:
        self._session = session
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._turn = asyncio.Lock()
        self._unfinished: set[object] = set()
        self._error: BaseException | None = None
        self._closed = False

    def execute(self, sql: str, /, *args: Any) -> Any:
        return self._call(sql, args, "changed")

    def fetch(self, sql: str, /, *args: Any) -> Any:
        return self._call(sql, args, "rows")

    def close(self) -> BaseException | None:
        """Take no more statements. Returns the reason, if any, why these must not commit."""
        self._closed = True
        if self._unfinished and self._error is None:
            return InvalidValue("A statement of ctx.db was not awaited. Put `await` before it.")
        return self._error

    def _call(self, sql: str, args: Sequence[Any], part: str) -> Any:
        self._check_open()
        self._unfinished.add(ticket := object())
        statement = self._run(sql, args, part, ticket)
        if threading.get_ident() == self._loop_thread:
            return statement
        return asyncio.run_coroutine_threadsafe(statement, self._loop).result()

    async def _run(self, sql: str, args: Sequence[Any], part: str, ticket: object) -> Any:
        try:
            async with self._turn:
                self._check_open()
                if _CONTROL.fullmatch(word := first_word(sql)):
                    raise InvalidValue(
                        f"A transactional tool cannot run {word}. Return to commit, or raise to "
                        "roll back."
                    )
                return getattr(await self._session.run(sql, args), part)
        except BaseException as error:
            # The database may have rolled back, and would commit a further statement by itself.
            self._error = self._error or error
            raise
        finally:
            self._unfinished.discard(ticket)

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidValue("This attempt is over, and its ctx.db is closed.")
        if self._error is not None:
            raise InvalidValue(
                f"An earlier statement failed ({self._error}), so this attempt will roll back. "
                "Avoid the error, with ON CONFLICT for instance, rather than catch it."
            )


def first_word(sql: str) -> str:
    """Past any comments, which PostgreSQL lets nest."""
    depth = position = 0
    while found := (_IN_COMMENT if depth else _IN_CODE).search(sql, position):
        token, position = found.group(), found.end()
        if token in ("/*", "*/"):
            depth += 1 if token == "/*" else -1
        elif not token.startswith("--"):
            return token.upper()
    return ""
