"""A test's share of the servers, and how to clear it away."""

import asyncio
import base64
import http.client
import json
import warnings
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit


@dataclass(frozen=True)
class Backend:
    name: str
    log: str
    broker: str | None
    namespace: str

    @property
    def settings(self) -> dict[str, Any]:
        """Keyword arguments for `Runtime` and `Client`."""
        return {"log": self.log, "broker": self.broker, "namespace": self.namespace}

    @property
    def env(self) -> dict[str, str]:
        """The same for a subprocess: `env=os.environ | backend.env`."""
        return {
            "PLAIT_LOG": self.log,
            "PLAIT_BROKER": self.broker or "memory://",
            "PLAIT_NAMESPACE": self.namespace,
        }


def drop_schema(url: str, namespace: str) -> None:
    import asyncpg

    async def drop() -> None:
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(f"DROP SCHEMA IF EXISTS plait_{namespace} CASCADE", timeout=30)
        finally:
            await connection.close()

    # With a factory, the runner leaves the test's own event loop in place.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(drop())


def queues(url: str, namespace: str) -> list[str]:
    listed = json.loads(_manage(url, "GET", "?disable_stats=true&columns=name"))
    return sorted(q["name"] for q in listed if q["name"].startswith(f"plait.{namespace}."))


def delete_queues(url: str, namespace: str) -> None:
    if "management_port=" not in url:
        warnings.warn("Queues are left behind: the URL has no ?management_port=", stacklevel=1)
        return
    for name in queues(url, namespace):
        _manage(url, "DELETE", "/" + quote(name, safe=""))


def _manage(url: str, method: str, suffix: str) -> bytes:
    parts = urlsplit(url)
    port = int(parse_qs(parts.query)["management_port"][0])
    vhost = quote(unquote(parts.path[1:]) or "/", safe="")
    login = unquote(f"{parts.username or 'guest'}:{parts.password or 'guest'}")
    headers = {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}
    with closing(http.client.HTTPConnection(parts.hostname, port, timeout=30)) as api:
        api.request(method, f"/api/queues/{vhost}{suffix}", headers=headers)
        response = api.getresponse()
        body = response.read()
    assert response.status in (200, 204), f"{method} {suffix}: {response.status} {body!r}"
    return body
