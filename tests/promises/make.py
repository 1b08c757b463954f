"""Write a schema's fixtures, once, when it is released: python -m tests.promises.make FOLDER

FOLDER holds an `app.py` and nothing else, and `live` has to suit it.
Fixtures that exist are never written again.
"""

import asyncio
import base64
import json
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from plait import Client, Runtime
from plait.admin.restore import mark_restored
from plait.client.session import session_of
from plait.dispatch.brokers.rabbitmq import RabbitBroker
from plait.engine import bodies
from plait.machine.snapshot import as_json
from plait.protocol.messages import Marker, pack_batches
from scripts.servers import POSTGRES, RABBITMQ, private
from scripts.servers.programs import locate
from tests.support.shell import Shell
from tests.support.waiting import until

NAMESPACE = "stored"


async def live(app, key: Path, **settings) -> dict:
    """Leave a run in each condition, and return their snapshots and the bank's ledger."""
    bank, graph = app.Bank(trouble=True), app.graph

    async def start(client, case):
        photo = await client.save(b"not a real photo", name="mug.png", media_type="image/png")
        given = {"case": case, "photo": photo}
        return await client.start(graph, given, id=case, tenant="acme", priority=2)

    async with Runtime(graph, app.clerk, **settings, signing_key=key, deps=bank) as runtime:
        marked = await start(runtime, "marked")
        await until(lambda: _is_sealed(marked))
        await mark_restored(session_of(runtime).connection, {})
        await (await runtime.start(app.clerk, {"prompt": "Credit me."}, id="agent")).settled()
        for case in ("finished", "in-doubt", "scanning", "parked"):
            await (run := await start(runtime, case)).settled()
            if case != "scanning":
                await run.signal("scan", "A mug.", key="mug.png")
            if case != "parked":
                await run.signal("approval", True, by="finance")
        for run in await runtime.runs():
            await until(lambda run=run: _is_sealed(runtime.run(run.id)))
    async with Runtime(graph, **settings, signing_key=key, roles=["router", "wait"]) as router:
        queued = await start(router, "queued")
        await until(lambda: _has(queued, "calls"))
    async with Client(**settings) as client:
        await start(client, "unrouted")
        runs = [client.run(each.id) for each in await client.runs()]
        snapshots = {run.id: as_json(await run.snapshot()) for run in runs}
        hashes = {run.id: [event.hash.hex() for event in await run.events()] for run in runs}
    return {"snapshots": snapshots, "hashes": hashes, "paid": bank.paid}


async def _is_sealed(run) -> bool:
    return (await run.events())[-1].type == "seal"


async def _has(run, type: str) -> bool:
    return any(event.type == type for event in await run.events())


def write(path: Path, value) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def make(folder: Path) -> None:
    if {each.name for each in folder.iterdir()} - {"app.py", "__pycache__"}:
        sys.exit(f"{folder} has its fixtures. A new schema gets a new folder.")
    app = import_module(f"tests.promises.{folder.name}.app")
    shell, key = Shell(folder, {"PLAIT_NAMESPACE": NAMESPACE}), folder / "signing.pem"
    shell("plait keygen -o signing")
    shell("plait encryption new encryption.keys")
    for name, keys in ("sqlite", None), ("encrypted", folder / "encryption.keys"):
        settings = {"log": f"sqlite:///{folder}/{name}.db", "encryption_key": keys}
        write(folder / f"{name}.json", asyncio.run(live(app, key, namespace=NAMESPACE, **settings)))
    shell("plait export finished -o export.jsonl --log sqlite:///sqlite.db")

    publish, sent = RabbitBroker.publish, [("claims.1.router", *pack_batches([Marker(1.0)]))]

    async def noting(self, queue, body):
        sent.append((queue, body))
        await publish(self, queue, body)

    with private(POSTGRES) as postgres, private(RABBITMQ) as rabbitmq:
        settings = {"log": postgres.url, "broker": rabbitmq.url, "namespace": NAMESPACE}
        with patch.object(RabbitBroker, "publish", noting):
            write(folder / "postgres.json", asyncio.run(live(app, key, **settings)))
        pg_dump = shutil.which("pg_dump", path=locate(POSTGRES).parent)
        flags = ["--inserts", "--no-owner", f"--schema=plait_{NAMESPACE}"]
        dump = subprocess.check_output([pg_dump, *flags, postgres.url], text=True)
    # Without what only psql, or only this version of the server, understands.
    dump = re.sub(r"(?m)^(\\\w|SET transaction_timeout).*\n", "", dump)
    (folder / "postgres.sql").write_text(dump)
    write(folder / "messages.json", [(q, base64.b64encode(body).decode()) for q, body in sent])
    for leftover in (key, *folder.glob("*.db-*"), *folder.glob("*.lock")):
        leftover.unlink()


if __name__ == "__main__":
    folder, format_traceback = Path(sys.argv[1]).resolve(), bodies.format_traceback
    with (
        patch("socket.gethostname", lambda: "example"),
        patch.object(
            bodies, "format_traceback", lambda e: format_traceback(e).replace(f"{folder}/", "")
        ),
    ):
        make(folder)
