"""A new folder, database and namespace for one measurement."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.backends import delete_queues

from .job import SQLITE
from .stores import new_database

ROOT = Path(__file__).parents[2]
# Every system runs on its defaults, whatever the shell has set.
SETTINGS = ("PLAIT_", "DBOS_", "LANGGRAPH_", "LANGCHAIN_", "LANGSMITH_")


@dataclass(frozen=True)
class Site:
    folder: Path
    log: str
    broker: str
    namespace: str

    @property
    def env(self) -> dict[str, str]:
        env = {key: value for key, value in os.environ.items() if not key.startswith(SETTINGS)}
        env |= {"PLAIT_LOG": self.log, "PLAIT_NAMESPACE": self.namespace}
        return env | ({"PLAIT_BROKER": self.broker} if self.broker else {})


@contextmanager
def new_site(postgres: str = "", broker: str = "") -> Iterator[Site]:
    """On SQLite unless given a server. Its files, database and queues are deleted afterwards."""
    name = f"bench_{secrets.token_hex(4)}"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="plait-bench-")))
        log = f"{SQLITE}{folder}/store.db"
        if postgres:
            log = stack.enter_context(new_database(postgres, name))
        if broker:
            stack.callback(delete_queues, broker, name)
        yield Site(folder, log, broker, name)
