"""Blobs in the log's own database. Each part has its transaction, so no commit waits for long."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Final

from plait.store.database import Database, execute

_PARTS_AT_ONCE: Final = 16


class Table:
    url = "log"

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, blob: str, chunks: AsyncIterator[bytes]) -> None:
        number = 0
        async for chunk in chunks:
            await execute(self._database, "insert_file_part", blob, number, chunk)
            number += 1

    async def get(self, blob: str) -> AsyncGenerator[bytes, None]:
        number = 0
        while found := await self._database.fetch("read_file_part", blob, number):
            yield found[0][0]
            number += 1

    async def delete(self, blob: str) -> bool:
        found = False
        while await execute(self._database, "delete_file_parts", blob, _PARTS_AT_ONCE):
            found = True
        return found

    def close(self) -> None:
        pass
