"""The logs that releases stored, opened for a test."""

import asyncio
import base64
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import asyncpg

from plait.client.session import session_of
from tests.support.shell import Shell

LOGS = ["sqlite", "encrypted", "postgres"]


@dataclass
class Stored:
    settings: dict
    expected: dict
    folder: Path

    def shell(self, line: str, **options):
        env = {f"PLAIT_{name.upper()}": str(value) for name, value in self.settings.items()}
        return Shell(self.folder, env)(line, **options)


def open_stored(fixtures: Path, request) -> Stored:
    """A copy of the log that the test's parameter names, one of `LOGS`."""
    tmp_path, namespace = map(request.getfixturevalue, ("tmp_path", "namespace"))
    name, folder = request.param, shutil.copytree(fixtures, tmp_path / "stored")
    settings = {"log": f"sqlite:///{folder}/{name}.db", "namespace": "stored"}
    if name == "encrypted":
        (folder / "encryption.keys").chmod(0o600)
        settings["encryption_key"] = folder / "encryption.keys"
    elif name == "postgres":
        log, broker = map(request.getfixturevalue, ("postgres_url", "rabbitmq_url"))
        settings = {"log": log, "broker": broker, "namespace": namespace}
        dump = (folder / "postgres.sql").read_text().replace("plait_stored", f"plait_{namespace}")
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(restore(log, dump))
    return Stored(settings, json.loads((folder / f"{name}.json").read_text()), folder)


async def restore(url: str, dump: str) -> None:
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(dump)
    finally:
        await connection.close()


def includes(now, then) -> bool:
    """A later release may add fields."""
    if isinstance(then, dict):
        return all(key in now and includes(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(includes, now, then))
    return now == then


async def publish_messages(runtime, stored: Stored):
    """Returns the broker."""
    broker = session_of(runtime).connection.broker
    for queue, body in json.loads((stored.folder / "messages.json").read_text()):
        await broker.publish(queue, base64.b64decode(body))
    return broker
