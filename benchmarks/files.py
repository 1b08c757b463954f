"""The peak memory of a process through which one large file streams. See docs/files.md.

The file is uploaded over HTTP, copied by a step, and downloaded. The server, the worker and the
caller share this one process. PLAIT_LOG, PLAIT_FILES and PLAIT_ENCRYPTION_KEY apply as usual.
"""

import argparse
import asyncio
import hashlib
import os
import resource
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx

from plait import END, START, Context, File, Graph, Runtime
from plait.client.session import session_of
from plait.store.tokens import Tokens
from plait.web.app import create_app
from plait.web.server import WebServer, listen

MIB = 1 << 20


@dataclass
class Job:
    source: File
    copy: File | None = None


graph = Graph("copy_file", Job)


@graph.compute(timeout="1h")
def copy(state: Job, ctx: Context):
    return {"copy": ctx.save(ctx.read_stream(state.source))}


graph.chain(START, copy, END)


async def stream_through(runtime: Runtime, http: httpx.AsyncClient, mebibytes: int) -> None:
    sent, received = hashlib.sha256(), hashlib.sha256()

    async def content() -> AsyncIterator[bytes]:
        for _ in range(mebibytes):
            sent.update(chunk := os.urandom(MIB))
            yield chunk

    source = (await http.post("/api/v1/files", content=content())).raise_for_status().json()
    run = await runtime.start(graph, {"source": source})
    async with http.stream("GET", f"/api/v1/files/{(await run.result()).copy.id}") as reply:
        async for chunk in reply.aiter_bytes():
            received.update(chunk)
    await run.erase()
    if sent.digest() != received.digest():
        raise SystemExit("What came back is not what was sent.")


async def measure(mebibytes: int, log: str) -> None:
    async with Runtime(graph, log=log) as runtime:
        tokens = Tokens(session_of(runtime).store.database)
        token = await tokens.create(f"files-{secrets.token_hex(4)}", ["start", "read"], [])
        server = WebServer(create_app(runtime))
        with listen("127.0.0.1", 0) as socket:
            url = f"http://127.0.0.1:{socket.getsockname()[1]}"
            options = {"headers": {"Authorization": f"Bearer {token}"}, "timeout": 600}
            serving = asyncio.create_task(server.serve([socket]))
            try:
                async with httpx.AsyncClient(base_url=url, trust_env=False, **options) as http:
                    await stream_through(runtime, http, mebibytes)
            finally:
                server.should_exit = True
                await serving


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024)
    size = parser.parse_args().mebibytes
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(size, os.environ.get("PLAIT_LOG") or f"sqlite:///{folder}/plait.db"))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"{size:,} MiB went through in {peak / 1e6:.0f} MB.")
