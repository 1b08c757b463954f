"""The manual's Django views, under gunicorn."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from plait import Runtime
from tests.test_docs import ROOT, blocks

SERVERS = {
    "threaded": ["--threads=8"],
    # Each worker is replaced after a few requests, so forks and exits go on among the writes.
    "forking": ["--preload", "--workers=2", "--max-requests=12"],
}


@contextmanager
def gunicorn(flags, folder, env):
    shutil.copy(Path(__file__).with_name("shop.py"), folder)
    with socket.create_server(("127.0.0.1", 0)) as listener, open(folder / "out", "w") as out:
        bind = f"--bind=fd://{listener.fileno()}"
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", "shop", bind, "--no-control-socket", *flags],
            cwd=folder,
            env=os.environ | env,
            pass_fds=[listener.fileno()],
            stdout=out,
            stderr=out,
        )
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.terminate()
            code = server.wait(60)
            print(output := (folder / "out").read_text())
    assert code == 0
    assert [line for line in output.splitlines() if "[INFO]" not in line] == []


@pytest.mark.parametrize("server", SERVERS)
async def test_views_start_and_read_runs(server, backend, tmp_path):
    refund, views = blocks(ROOT / "docs" / "running.md", "python")[-2:]
    (tmp_path / "views.py").write_text(views)
    exec(refund, app := {})
    processes = set()

    async def order(http, number):
        for _ in range(2):
            started = await http.post(f"/orders/{number}", data={"amount": number})
            assert (started.status_code, started.json()) == (202, {"run": f"acme/{number}"})
            processes.add(started.headers["Process"])
        run = runtime.run(f"acme/{number}")
        await run.settled(60)
        await run.signal("approval", True)
        await run.result(60)
        shown = (await http.get(f"/refunds/{run.id}")).json()
        assert shown == {"status": "completed", "state": {"amount": number, "approved": True}}

    async with Runtime(app["graph"], **backend.settings) as runtime:
        with gunicorn(SERVERS[server], tmp_path, backend.env) as url:
            async with httpx.AsyncClient(
                base_url=url, headers={"Account": "acme"}, timeout=60, trust_env=False
            ) as http:
                await asyncio.gather(*(order(http, number) for number in range(16)))
                for id in "before", "unknown":
                    assert (await http.get(f"/refunds/{id}")).status_code == 404
        assert len(await runtime.runs(tenant="acme")) == 16
    assert len(processes) > 2 if server == "forking" else len(processes) == 1
