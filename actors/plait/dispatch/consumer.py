"""The loop that every kind of worker shares: take what can start now, and hand back the rest."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextvars import copy_context
from typing import Final, NamedTuple

from plait.dispatch.connection import Connection
from plait.dispatch.inbox import Inbox
from plait.protocol.messages import Command, Message
from plait.store import sweeps
from plait.tasks import Tasks, forever, wait_for

PATIENCE: Final = 0.1  # how long a full worker keeps commands that another could start
STREAK: Final = 12  # steps in a row for which a run may keep its place while others wait


class Job(NamedTuple):
    command: Command
    free_place: Callable[[], None]  # gives up its place before its handler has returned
    resent: bool = False  # another process may have died of it


Handle = Callable[[Job], Awaitable[None]]


class Consumer:
    def __init__(
        self, connection: Connection, inbox: Inbox, handle: Handle, concurrency: int
    ) -> None:
        self._connection, self._inbox, self._handle = connection, inbox, handle
        self._concurrency = concurrency
        self._patience = PATIENCE if connection.broker.shared else None
        self._busy: set[Hashable] = set()
        self._placed: dict[Hashable, int] = {}  # for how many steps each has kept its place
        self._vacated = ("", 0)  # the run that last gave up a place, and that number
        self._room = asyncio.Event()
        self._room.set()
        self._context = copy_context()  # so that no step inherits that of the step before it
        self.tasks = Tasks()
        self.steps = Tasks()

    def start(self) -> None:
        self.tasks.keep(forever(self._turn))

    async def stop(self) -> None:
        """Take nothing more. The steps under way go on."""
        await self.tasks.cancel()
        await self._inbox.subscription.close()

    def has_room(self, run: str) -> bool:
        """For a step that has not come through the queue. Those that wait their turn go first.

        But behind a backlog that is all one tenant's, a run may keep the place that it has just
        had. That spares a commit for each step, and reading the run again after a long wait.
        """
        if not self._room.is_set():
            return False
        if self._inbox.waiting:
            return True
        keeps = self._vacated[0] == run and self._vacated[1] < STREAK
        return keeps and self._connection.backlog.may_overtake(self._inbox.queue)

    def take(self, command: Command, handle: Handle) -> None:
        """Give such a step a place."""
        (run, streak), self._vacated = self._vacated, ("", 0)
        self._start(handle, command, key := object(), resent=False)
        self._placed[key] = streak + 1 if run == command.run else 0

    async def _turn(self) -> None:
        if not self._room.is_set() and not await wait_for(self._room, self._patience):
            await self._inbox.subscription.pause()
            await self._room.wait()
        delivery, messages = await self._inbox.get()
        commands = deque(message for message in messages if isinstance(message, Command))
        try:
            await self._start_all(commands)
            if commands:
                await self._hand_back(list(commands))
        except Exception:
            await delivery.ack()  # the sweeper sends them again
            raise
        await delivery.ack()
        self._inbox.done_with(messages)

    async def _start_all(self, commands: deque[Command]) -> None:
        # One read for the whole delivery, and not one for each command.
        wanted = {command.run: command.seq for command in commands if command.view is None}
        folds = await self._connection.cache.folds(wanted) if wanted else {}
        time = asyncio.get_running_loop().time
        began = time()
        while commands:
            while not self._room.is_set():  # a run may have kept the place that it freed
                left = self._patience and max(0.0, began + self._patience - time())
                if not await wait_for(self._room, left):
                    return
            command = commands.popleft()
            resent = not command.seq
            if resent and not wanted.get(command.run, 1):
                fold = folds[command.run]
                if not isinstance(fold, Exception):
                    command = command._replace(seq=fold.run.seq)
            key = (command.run, command.step, command.turn, command.task)
            if key not in self._busy:
                self._start(self._handle, command, key, resent)

    def _start(self, handle: Handle, command: Command, key: Hashable, resent: bool) -> None:
        self._busy.add(key)
        self._placed[key] = 0
        self.steps.spawn(self._step(handle, command, key, resent), self._context.copy())
        if len(self._placed) >= self._concurrency:
            self._room.clear()

    async def _step(self, handle: Handle, command: Command, key: Hashable, resent: bool) -> None:
        def free_place() -> None:
            if key in self._placed:
                self._vacated = (command.run, self._placed.pop(key))
                self._room.set()

        try:
            await handle(Job(command, free_place, resent))
        finally:
            self._busy.remove(key)
            free_place()

    async def _hand_back(self, commands: list[Command]) -> None:
        """To the end of the queue, in pieces that one worker can start at once."""
        messages: list[Message] = list(commands)
        await self._connection.publisher.publish(self._inbox.queue, messages, self._concurrency)
        steps = [(each.run, each.step) for each in commands]
        await sweeps.mark_resent(self._connection.store, steps)
