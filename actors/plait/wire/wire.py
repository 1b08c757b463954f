"""The log, the broker, and what follows each commit: fold it, publish it, wake who watches."""

import os
import secrets
import socket

from plait.broker import Broker, make_broker
from plait.core.errors import Unavailable
from plait.log import make_database
from plait.log.log import Log
from plait.wire.causes import Causes
from plait.wire.health import Health
from plait.wire.history import History
from plait.wire.keys import SigningKey
from plait.wire.post import Post
from plait.wire.settings import Settings
from plait.wire.tasks import Tasks, forever
from plait.wire.watcher import Watcher


class Wire:
    def __init__(
        self, settings: Settings, log: Log, broker: Broker, health: Health | None = None
    ) -> None:
        self.health = health or Health()
        self.health.consult(log.writer.problem)
        self.settings, self.log, self.broker = settings, log, broker
        self.signer = SigningKey(settings.signing_key) if settings.signing_key else None
        if settings.encryption_key:
            log.cipher.load(settings.encryption_key)
        self.causes = Causes()
        self.history = History(log)
        self.post = Post(broker, self.history, log.cipher, self.health)
        self.watcher = Watcher(log, self.health)
        log.listeners += [self.history.on_commit, self.post.on_commit, self.watcher.on_commit]
        self.tasks = Tasks()
        self.tasks.answer_to(self.health, "the log's writer or watcher")

    @classmethod
    def of(cls, settings: Settings) -> "Wire":
        # No two processes share a name, not even one that replaces another.
        actor = f"{socket.gethostname()[:40]}:{os.getpid()}:{secrets.token_hex(3)}"
        log = Log(make_database(settings.log, settings.namespace), actor)
        health = Health()
        return cls(settings, log, make_broker(settings.broker, settings.namespace, health), health)

    async def open(self) -> None:
        try:
            await self.broker.open()
            await self.log.database.open()
            await self.log.read_time()
            await self.log.check_keys()
        except BaseException:
            await self.close()
            raise
        self.tasks.keep(self.log.writer.run())
        self.tasks.keep(forever(self.watcher.poll))

    async def close(self) -> None:
        self.watcher.close(Unavailable("The client or runtime has been closed."))
        try:
            await self.post.close()
        finally:
            await self.tasks.cancel()
            await self.broker.close()
            await self.log.database.close()
