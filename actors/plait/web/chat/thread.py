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
from plait.web.chat.attachments import Upload, signal_for
from plait.web.chat.errors import ChatError
from plait.web.chat.history import History, read_history
from plait.web.users import MAILBOX, User, check_agent, name_in_log


class Thread:
    run: Run[Any] | None
    _row: RunRow | None

    def __init__(
        self, client: Client, graph: Graph[Any] | str, user: User, id: str, history: History
    ) -> None:
        self.user, self.by = user, Authenticated(name_in_log(user))
        self.history, self.transcript = history, history.transcript
        self._client, self._session, self._graph, self._id = client, session_of(client), graph, id
        self._move_on()

    @classmethod
    async def read(
        cls, client: Client, graph: Graph[Any] | str, user: User, id: str, path: str
    ) -> "Thread":
        """`path` is that of the route, which also gives out the thread's files."""
        name = graph if isinstance(graph, str) else graph.name
        key = "chat-" + short_digest(name, user.tenant or "", user.id, id)
        address = f"{quote(path)}?{urlencode({'threadId': id})}"
        history = await read_history(session_of(client).connection, key, address)
        return cls(client, graph, user, id, history)

    async def send(self, id: str, text: str, uploads: list[Upload]) -> None:
        """The message's id is the signal's, so that it counts once."""
        if uploads and "files" not in (await self._shape())["reducers"]:
            raise ChatError("no_attachments")
        try:
            value = await signal_for(self._client, text, uploads)
            try:
                await self._send(value, id)
            except NotWaiting:  # the run has ended since it was read
                await self.history.renew()
                self._move_on()
                if not self.transcript.message(id):  # or else another request has sent it
                    await self._send(value, id)
        except InvalidValue as error:
            key = self.history.key
            logger().warning("a chat's message was refused", thread=key, error=str(error))
            raise ChatError("not_accepted") from None

    async def follow(self) -> AsyncGenerator[Snapshot | None]:
        """Yields whenever the transcript may have changed, with a snapshot if it is at rest."""
        assert self.run
        while True:
            row, mark = await self.history.catch_up(self.run.id)
            resting = row.status != "running" or row.stall
            found = await self.run.snapshot() if resting else None
            is_read = found and self.history.has_read(found)
            yield found if is_read and found and (found.status != "running" or row.stall) else None
            await self.history.wait(row, mark)

    async def _send(self, value: Any, id: str) -> None:
        if self._row and (self._row.erased or self._row.end in ("failed", "cancelled")):
            raise ChatError("run_failed" if self._row.end == "failed" else "ended")
        if self.run and not (self._row and self._row.end):
            return await self.run.signal(MAILBOX, value, id=id, by=self.by)
        check_agent(await self._shape())
        state = (await self.run.snapshot()).state if self.run else {}
        run = self.history.run_after(self.run.id if self.run else None)
        await self._client.start(
            self._graph,
            {"messages": state["messages"]} if "messages" in state else {},
            id=run,
            tenant=self.user.tenant,
            labels={"user": self.user.id, "thread": self._id},
            signal=(MAILBOX, value),
            signal_id=id,
            by=self.by,
        )
        self.run, self._row = self._client.run(run), None

    async def _shape(self) -> Shape:
        if isinstance(self._graph, str):
            return await self._session.store.shapes.current(self._graph)
        return (await self._session.learn(self._graph)).shape

    def _move_on(self) -> None:
        """To the latest run. Other requests may take the history further meanwhile."""
        self._row = self.history.latest
        self.run = self._client.run(self._row.id) if self._row else None
