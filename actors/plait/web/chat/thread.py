"""A user's thread, which is one run of a chat, or one run for each answer of any other agent.

Its runs' ids are a digest of the agent, the user and the id that the front end chose. So whatever
id a user names, it is one of their own threads.
"""

from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import quote, urlencode

from plait.client import Client, Run
from plait.client.session import Authenticated, session_of
from plait.diagnostics import logger
from plait.graph.graph import Graph
from plait.machine.rows import RunRow
from plait.machine.snapshot import Snapshot
from plait.protocol.errors import InvalidValue, NotWaiting
from plait.protocol.names import short_digest
from plait.protocol.shape import Shape
from plait.store.follower import Follower
from plait.web.chat.attachments import Upload, signal_for
from plait.web.chat.errors import ChatError
from plait.web.chat.transcript import Transcript
from plait.web.users import MAILBOX, User, check_agent, name_in_log


class Thread:
    def __init__(
        self, client: Client, graph: Graph[Any] | str, user: User, id: str, path: str
    ) -> None:
        """`path` is that of the route, which also gives out the thread's files."""
        self.user, self.by = user, Authenticated(name_in_log(user))
        self.transcript = Transcript(
            lambda file: f"{quote(path)}?{urlencode({'threadId': id, 'file': file.id})}"
        )
        self.run: Run[Any] | None = None  # the latest
        self.lost_a_message = False
        self._client, self._session, self._graph, self._id = client, session_of(client), graph, id
        name = graph if isinstance(graph, str) else graph.name
        self._key = "chat-" + short_digest(name, user.tenant or "", user.id, id)
        self._number = 0
        self._row: RunRow | None = None
        self._follower: Follower | None = None

    async def read(self) -> None:
        found = await self._session.store.database.fetch("list_thread", self._key)
        numbers = (id.rpartition("-")[2] for (id,) in found)
        for number in sorted(int(each) for each in numbers if each.isdecimal()):
            if number > self._number:
                self._move_to(number)
                await self._catch_up()

    async def answer_ids(self) -> set[str]:
        """Of the answers that the latest run and its children have taken."""
        if self.run is None:
            return set()
        log = self._session.store
        family = [self.run.id, *(child.id for child in await log.descendants(self.run.id))]
        answers = [e for run in family async for e in log.events(run) if e.type == "answer"]
        return {answer.payload.get("id", "") for answer in answers}

    async def send(self, id: str, text: str, uploads: list[Upload]) -> None:
        """The message's id is the signal's, so that it counts once."""
        if uploads and "files" not in (await self._shape())["reducers"]:
            raise ChatError("no_attachments")
        try:
            value = await signal_for(self._client, text, uploads)
            try:
                await self._send(value, id)
            except NotWaiting:  # the run has ended since it was read
                await self._catch_up()
                await self._send(value, id)
        except InvalidValue as error:
            logger().warning("a chat's message was refused", thread=self._key, error=str(error))
            raise ChatError("not_accepted") from None

    async def follow(self) -> AsyncGenerator[Snapshot | None]:
        """Yields whenever the transcript may have changed, with a snapshot if it is at rest."""
        assert self.run and self._follower
        while True:
            row = await self._catch_up()
            resting = row.status != "running" or row.stall
            found = await self.run.snapshot() if resting else None
            is_read = found and found.seq == self._follower.after
            yield found if is_read and found and (found.status != "running" or row.stall) else None
            await self._follower.wait(row)

    async def _send(self, value: Any, id: str) -> None:
        if self._row and (self._row.erased or self._row.end in ("failed", "cancelled")):
            raise ChatError("run_failed" if self._row.end == "failed" else "ended")
        if self.run and not (self._row and self._row.end):
            return await self.run.signal(MAILBOX, value, id=id, by=self.by)
        check_agent(await self._shape())
        state = (await self.run.snapshot()).state if self.run else {}
        await self._client.start(
            self._graph,
            {"messages": state["messages"]} if "messages" in state else {},
            id=f"{self._key}-{self._number + 1}",
            tenant=self.user.tenant,
            labels={"user": self.user.id, "thread": self._id},
            signal=(MAILBOX, value),
            signal_id=id,
            by=self.by,
        )
        self._move_to(self._number + 1)

    async def _shape(self) -> Shape:
        if isinstance(self._graph, str):
            return await self._session.store.shapes.current(self._graph)
        return (await self._session.learn(self._graph)).shape

    def _move_to(self, number: int) -> None:
        connection, self._number = self._session.connection, number
        self.run, self._row = self._client.run(f"{self._key}-{number}"), None
        self._follower = Follower(connection.store, connection.watcher, self.run.id, 0)

    async def _catch_up(self) -> RunRow:
        assert self.run and self._follower
        row = self._row = await self._session.row(self.run.id)
        if row.erased:
            self._follower.after = row.seq
            return row
        async for item in self._follower.catch_up():
            self.transcript.add(item)
        if row.end:
            self.lost_a_message = row.end == "completed" and bool(self.transcript.unread)
            self.transcript.end(row.end)
        return row
