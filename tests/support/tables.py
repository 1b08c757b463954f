"""A user's table in the log's database, seen from outside Plait."""

import sqlite3
from contextlib import closing

import asyncpg

from plait import Client
from tests.support.backends import Backend


class Table:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.sqlite = backend, backend.name == "embedded"
        self.name = "entries" if self.sqlite else f"plait_{backend.namespace}.entries"
        self.insert = f"INSERT INTO {self.name} VALUES ($1)"

    async def create(self) -> "Table":
        async with Client(**self.backend.settings) as client:
            await client.runs()  # so that the namespace exists, and the table is dropped with it
        await self.query(f"CREATE TABLE {self.name} (entry text NOT NULL)")
        return self

    async def entries(self) -> list[str]:
        return sorted(row[0] for row in await self.query(f"SELECT entry FROM {self.name}"))

    async def query(self, sql: str) -> list:
        if self.sqlite:
            with closing(sqlite3.connect(self.backend.log.removeprefix("sqlite:///"))) as file:
                return file.execute(sql).fetchall()
        connection = await asyncpg.connect(self.backend.log)
        try:
            return await connection.fetch(sql)
        finally:
            await connection.close()
