"""Serving the application on a socket."""

import socket

import uvicorn
from fastapi import FastAPI

from plait.protocol.errors import InvalidSetting


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError, UnicodeError) as error:
        why = getattr(error, "strerror", error)
        raise InvalidSetting(
            f"Cannot listen on {host!r:.80}, port {port}: {why}. Choose another --host or --port."
        ) from None
    # Connections inherit this. Without it, each response waits some 40 ms between head and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class WebServer(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        # No access log: a link's path is a secret. No WebSockets: their handshakes are logged.
        config = uvicorn.Config(
            app, access_log=False, log_level="warning", ws="none", timeout_graceful_shutdown=5
        )
        super().__init__(config)
        self._state = app.state

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._state.stopping = True
        await super().shutdown(sockets)
