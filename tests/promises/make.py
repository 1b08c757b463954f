"""Write a format's fixtures, once, when it is released: python -m tests.promises.make FOLDER

FOLDER holds an `app.py` and nothing else. Fixtures that exist are never written again.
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
from plait.dispatch.brokers.rabbitmq import RabbitBroker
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
    async with Runtime(graph, app.clerk, **settings, signing_key=key, deps=bank) as runtime:
        await (await runtime.start(app.clerk, {"prompt": "Credit me."}, id="agent")).settled()
        for case in ("finished", "erased", "in-doubt", "failed", "parked", "paused", "sleeping"):
            run = await runtime.start(graph, {"case": case}, id=case, labels={"case": case})
            await run.settled()
            if case == "paused":
                await run.pause(by="ops", reason="a check")
            elif case != "parked":
                await run.signal("approval", True, id="click", roles=["finance"], by="finance")
                await until(lambda run=run, case=case: _rests(run, case))
        await runtime.run("erased").erase(by="ops")
        finished = runtime.run("finished")
        asked = next(e for e in await finished.events() if e.type == "question")
        await (await finished.fork(at=asked.seq, id="forked", patch={"case": "forked"})).settled()
        await runtime.run("sleeping").settled()
    async with Runtime(graph, **settings, signing_key=key, roles=["router"]) as router:
        queued = await router.start(graph, {"case": "queued"}, id="queued")
        await until(lambda: _has(queued, "decision"))
    async with Client(**settings) as client:
        await client.start(graph, {"case": "unrouted"}, id="unrouted")
        runs = [client.run(each.id) for each in await client.runs()]
        snapshots = {run.id: as_json(await run.snapshot()) for run in runs}
        hashes = {run.id: [event.hash.hex() for event in await run.events()] for run in runs}
    return {"snapshots": snapshots, "hashes": hashes, "paid": bank.paid}


async def _rests(run, case: str) -> bool:
    return (await run.settled()).status != "waiting" or case == "sleeping"


async def _has(run, type: str) -> bool:
    return any(event.type == type for event in await run.events())


def write(path: Path, value) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def make(folder: Path) -> None:
    if {each.name for each in folder.iterdir()} - {"app.py", "__pycache__"}:
        sys.exit(f"{folder} has its fixtures. A new format gets a new folder.")
    app = import_module(f"tests.promises.{folder.name}.app")
    shell, key = Shell(folder, {"PLAIT_NAMESPACE": NAMESPACE}), folder / "signing.pem"
    shell("plait keygen -o signing")
    shell("plait encryption new encryption.keys")
    for name, keys in ("sqlite", None), ("encrypted", folder / "encryption.keys"):
        settings = {"log": f"sqlite:///{folder}/{name}.db", "encryption_key": keys}
        write(folder / f"{name}.json", asyncio.run(live(app, key, namespace=NAMESPACE, **settings)))
    shell("plait export finished -o export.jsonl --log sqlite:///sqlite.db")

    publish, sent = RabbitBroker.publish, [("refund.1.router", *pack_batches([Marker(1.0)]))]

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
    with patch("socket.gethostname", lambda: "example"):
        make(Path(sys.argv[1]).resolve())
