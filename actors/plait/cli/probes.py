"""A worker's /healthz, /readyz and /metrics, from a thread that answers if the loop is stuck."""

import asyncio
import re
import socket
import threading
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Final, TypeVar

from plait.admin.metrics import CONTENT_TYPE, render_metrics
from plait.admin.status import count_dead_letters
from plait.client.session import session_of
from plait.diagnostics import logger
from plait.engine.metrics import Metrics
from plait.health import Health
from plait.protocol.errors import InvalidSetting, PlaitError
from plait.runtime import Runtime, assignment_of, engine_of
from plait.tasks import Tasks, forever

T = TypeVar("T")

STUCK_AFTER: Final = 120.0  # long, because a restart leaves the tools under way in doubt
_PATIENCE: Final = 4.0


class Probes:
    """Anyone who reaches the port can read the answers, so they name no server and no run."""

    def __init__(self, runtime: Runtime, stop: asyncio.Event, starting: Health) -> None:
        self._runtime, self._stop, self._starting = runtime, stop, starting
        self._loop, self._ticked = asyncio.get_running_loop(), time.monotonic()
        self._routes = any(role == "router" for _, role in assignment_of(runtime).queues.values())
        self._meter: Metrics | None = None
        self._no_metrics = ""
        try:
            self._meter = Metrics(assignment_of(runtime).programs)
            session_of(runtime).hooks.after_commit.append(self._meter.on_commit)
            session_of(runtime).hooks.before_body.append(self._meter.on_body)
        except InvalidSetting as error:
            self._no_metrics = str(error)

    async def tick(self) -> None:
        self._ticked = time.monotonic()
        await asyncio.sleep(1)

    def answer(self, path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return self._metrics()
        if path not in ("/healthz", "/readyz"):
            return 404, b"There are /healthz, /readyz and /metrics.\n"
        problem = self._why_dead() or (self._why_unready() if path == "/readyz" else None)
        return (503, f"{problem}\n".encode()) if problem else (200, b"ok\n")

    def _why_dead(self) -> str | None:
        """Only what a restart would mend. A server that is away is no reason."""
        if time.monotonic() - self._ticked > STUCK_AFTER:
            return "the event loop is stuck"
        connection = session_of(self._runtime).opened
        return connection.health.death if connection else None

    def _why_unready(self) -> str | None:
        if self._stop.is_set():
            return "draining"
        if (engine := engine_of(self._runtime)) is None:
            return self._starting.problem or "waiting for the log or the broker"
        try:
            connection = session_of(self._runtime).connection
            self._ask(connection.store.read_time())
            if problem := connection.health.problem:
                return problem
            if self._ask(count_dead_letters(connection)) is None:
                return "the broker does not answer"
        except (PlaitError, TimeoutError):
            return "the log does not answer, or the event loop is busy"
        return None if engine.lease.lasts(0) else "the lease has lapsed"

    def _metrics(self) -> tuple[int, bytes]:
        if (meter := self._meter) is None:
            return 501, f"{self._no_metrics}\n".encode()
        shared = b""
        if self._routes:
            with suppress(PlaitError, TimeoutError):  # figures that are unknown are left out
                shared = self._ask(render_metrics(session_of(self._runtime).connection))
        return 200, meter.render() + shared

    def _ask(self, question: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(question, self._loop)
        try:
            return future.result(_PATIENCE)
        finally:
            future.cancel()


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    timeout = 10

    def do_GET(self) -> None:
        status, body = self.server.probes.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds."""


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, probes: Probes) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.probes = probes
        super().__init__((host, port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger().debug("a probe was not answered", exc_info=True)


def read_address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:([\w.-]+):|\[([0-9a-fA-F:.]+)\]:)?(\d{1,5})", text.strip(), re.ASCII)
    if not found or int(found[3]) > 65535:
        raise InvalidSetting(
            f"--http (PLAIT_HTTP) takes PORT or HOST:PORT, such as 0.0.0.0:9464; got {text!r:.60}."
        )
    return found[1] or found[2] or "127.0.0.1", int(found[3])


@asynccontextmanager
async def serve_probes(
    address: str, runtime: Runtime, stop: asyncio.Event, starting: Health | None = None
) -> AsyncIterator[int]:
    """Enter it before the runtime. Gives the port. `starting` is as for `enter_when_up`."""
    (host, port), tasks = read_address(address), Tasks()
    probes = Probes(runtime, stop, starting or Health())
    try:
        server = _Server(host, port, probes)
    except (OSError, TypeError) as error:  # a TypeError for a name that cannot be encoded
        raise InvalidSetting(
            f"Cannot listen on {host}:{port}: {error}. Choose another with --http (PLAIT_HTTP)."
        ) from None
    with server:
        thread = threading.Thread(target=server.serve_forever, args=[0.1], name="plait-probes")
        thread.daemon = True
        thread.start()
        tasks.spawn(forever(probes.tick))
        logger().info("serving probes", host=host, port=server.server_address[1])
        try:
            yield server.server_address[1]
        finally:
            await tasks.cancel()
            await asyncio.to_thread(server.shutdown)
