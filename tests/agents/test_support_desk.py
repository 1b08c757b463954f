"""The support product, deployed as its own text says, and killed at every boundary."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from scripts.servers.base import free_port
from tests.support.processes import Workers
from tests.support.shell import Shell
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_desk.py"
PHOTO = {
    "type": "image",
    "source": {"type": "data", "value": "iVBORw0KGgo=", "mimeType": "image/png"},
}


@pytest.mark.parametrize("backend", ["distributed"], indirect=True)
async def test_it_runs_across_services(backend, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    links, web = free_port(), free_port()
    env = backend.env | {"LINKS": f"http://127.0.0.1:{links}", "CARRIER_SECRET": "s"}
    await asyncio.to_thread(Shell(tmp_path, env), "plait db upgrade")
    await asyncio.to_thread(
        Shell(tmp_path, env), "plait token create finance --scope answer --role finance"
    )

    def lines(name):
        path = tmp_path / f"{name}.jsonl"
        return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []

    async def is_up(port):
        with suppress(httpx.TransportError):
            return await http.get(f"http://127.0.0.1:{port}/")

    async def chat(session, *content, wait=False):
        messages = [{"id": "m", "role": "user", "content": list(content)}]
        body = {
            "threadId": "t",
            "runId": "r",
            "messages": messages,
            "forwardedProps": {"wait": wait},
        }
        return (await http.post("/chat", json=body, headers={"cookie": f"session={session}"})).text

    with Workers(tmp_path / EXAMPLE.name, tmp_path, env) as workers, ExitStack() as servers:
        for command in (f"plait serve --port {links}", f"uvicorn support_desk:app --port {web}"):
            line = [sys.executable, "-m", *command.split()]
            server = servers.enter_context(
                subprocess.Popen(line, cwd=tmp_path, env=os.environ | env)
            )
            servers.callback(server.kill)
        for roles in (("router", "wait"), ("model", "compute"), ("tool",)):
            workers.spawn(*roles, graph="desk")
        await asyncio.gather(*(worker.ready() for worker in workers.started))
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{web}", timeout=60) as http:
            for port in (links, web):
                await until(lambda port=port: is_up(port), timeout=60)
            said = {"type": "text", "text": "Order A-7 arrived like this."}
            assert "Please ring us" in await chat("s-2", said)
            assert "plait.waiting" in await chat("s-1", said, PHOTO)
            [booking] = lines("bookings")
            for change, secret, status in ({}, "", 401), ({"reference": "none"}, "s", 404):
                stray = {"json": booking | change, "headers": {"secret": secret}}
                assert (await http.post("/webhooks/carrier", **stray)).status_code == status
            for _ in range(2):
                hook = await http.post("/webhooks/carrier", json=booking, headers={"secret": "s"})
                assert hook.status_code == 200
            [mail] = await until(lambda: lines("mail"), timeout=60)
            assert (mail["to"], lines("payments")) == (["finance"], [])
            form = {"data": {"approve": "true"}, "headers": {"origin": env["LINKS"]}}
            assert "Approved." in (await http.post(mail["link"], **form)).text
            assert "Refunded 120." in await chat("s-1", said, PHOTO, wait=True)
    assert [(each["shop"], each["amount"]) for each in lines("payments")] == [("acme", 120)]


@pytest.mark.timeout(600)
def test_it_passes_the_crash_test(tmp_path):
    answers = ["--answer", 'carrier="Collected."', "--answer", "approval=true"]
    input = ["--input", '{"prompt": "A-7 is broken."}', "--tenant", "acme", "--effects", "effects"]
    line = [sys.executable, "-m", "plait", "crashtest", f"{EXAMPLE}:desk", *input, *answers]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "kills, passed." in done.stdout
    assert "ended waiting at message" in done.stdout
