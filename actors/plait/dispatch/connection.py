"""The log, the broker, and what follows each commit: fold it, publish it, wake who watches."""

import os
import secrets
import socket

from plait.causes import Causes
from plait.dispatch.backlog import Backlog
from plait.dispatch.brokers import Broker, make_broker
from plait.dispatch.publisher import Publisher
from plait.health import Health
from plait.hooks import Hooks
from plait.protocol.errors import Unavailable
from plait.settings import Settings
from plait.signing import SigningKey
from plait.store import make_database
from plait.store.file_store import FileStore
from plait.store.fold_cache import FoldCache
from plait.store.store import Store
from plait.store.watcher import Watcher
from plait.tasks import Tasks, forever


class Connection:
    def __init__(
        self, settings: Settings, store: Store, broker: Broker, health: Health | None = None
    ) -> None:
        self.health = health or Health()
        self.health.consult(store.writer.problem)
        self.settings, self.store, self.broker = settings, store, broker
        self.signer = SigningKey(settings.signing_key) if settings.signing_key else None
        if settings.encryption_key:
            store.cipher.load(settings.encryption_key)
        self.files = FileStore(store, settings)
        self.causes = Causes()
        self.cache = FoldCache(store)
        self.publisher = Publisher(broker, self.cache, store.cipher, self.health)
        self.tasks = Tasks()
        self.watcher = Watcher(store, self.health, self.tasks)
        self.backlog = Backlog(store, self.cache, self.publisher, broker.shared)
        store.writer.room = self.backlog.room
        store.hooks.after_commit += [
            self.cache.on_commit,
            self.publisher.on_commit,
            self.backlog.on_commit,
            self.watcher.on_commit,
        ]
        self.tasks.answer_to(self.health, "the log's writer or watcher")

    @classmethod
    def of(cls, settings: Settings, hooks: Hooks | None = None) -> "Connection":
        # No two processes share a name, not even one that replaces another.
        actor = f"{socket.gethostname()[:40]}:{os.getpid()}:{secrets.token_hex(3)}"
        store = Store(make_database(settings.log, settings.namespace, hooks), actor, hooks=hooks)
        health = Health()
        return cls(
            settings, store, make_broker(settings.broker, settings.namespace, health), health
        )

    async def open(self) -> None:
        try:
            await self.broker.open()
            await self.store.database.open()
            await self.store.read_time()
            await self.store.check_keys()
        except BaseException:
            await self.close()
            raise
        self.tasks.keep(self.store.writer.run())
        self.tasks.keep(forever(self.watcher.poll))
        self.tasks.keep(forever(self.watcher.chunks.poll))

    async def close(self) -> None:
        self.watcher.close(Unavailable("The client or runtime has been closed."))
        try:
            await self.publisher.close()
        finally:
            await self.tasks.cancel()
            await self.backlog.tasks.cancel()
            self.files.close()
            await self.broker.close()
            await self.store.database.close()
