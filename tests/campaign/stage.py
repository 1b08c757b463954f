"""What a phase is given: private servers, a folder, and a way to put them under load."""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from scripts.servers.native import Postgres, RabbitMQ
from tests.campaign.bank import Bank
from tests.campaign.fleet import ROLES, Fleet
from tests.campaign.trial import Stuck, Trial
from tests.campaign.verdict import Verdict, judge
from tests.support.backends import Backend
from tests.support.tables import Table

LEASE = 2.0


@dataclass
class Stage:
    postgres: Postgres
    rabbitmq: RabbitMQ
    folder: Path
    short: bool
    verdict: Verdict | None = None

    def times(self, full: int, short: int = 1) -> range:
        return range(short if self.short else full)

    @asynccontextmanager
    async def load(
        self,
        log: str = "",
        broker: str = "",
        *,
        honours_keys: bool = False,
        roles: Sequence[str] = ROLES * 2,
        fence: bool = True,
        **env: str,
    ) -> AsyncIterator[Trial]:
        """Runs flow for the length of the block, and are then judged. `env` is the workers'."""
        kind = "embedded" if log.startswith("sqlite") else "distributed"
        urls = log or self.postgres.url, broker or self.rabbitmq.url
        backend = Backend(kind, *urls, f"c{secrets.token_hex(4)}")
        table = await Table(backend).create()
        env = backend.env | {"PLAIT_LEASE": str(LEASE), "INSERT": table.insert} | env
        bank = Bank(self.folder, honours_keys=honours_keys)
        with closing(Fleet(self.folder, env, [] if fence else ["--no-fence"])) as fleet:
            async with aclosing(Trial(backend, fleet, bank, table)) as trial:
                await trial.open(roles)
                await trial.next_payer()
                with suppress(Stuck):
                    yield trial
                    await trial.finish()
                await trial.stop_load()
                self.verdict = await judge(trial)
