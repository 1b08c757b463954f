"""`serve`."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack, suppress

from plait.cli.options import Json, WaitForServers, Where, command, option
from plait.cli.startup import enter_when_up
from plait.cli.terminal import say, say_json
from plait.client import Client
from plait.client.session import session_of
from plait.extras import require
from plait.protocol.errors import Conflict
from plait.store.tokens import SCOPES, Tokens


@command
async def serve(
    where: Where,
    host: str = option("The address to listen on.", default="127.0.0.1"),
    port: int = option(
        "The port to listen on. 0 picks a free one.", default=8765, min=0, max=65535
    ),
    rate: int = option("The most requests a second that each token may make.", default=100, min=1),
    wait_for_servers: WaitForServers = True,
    json: Json = False,
) -> None:
    """Serve the HTTP API, chats and the console. It runs no steps: workers do."""
    for module in ("fastapi", "uvicorn", "python_multipart", "ag_ui"):
        require(module, "serve")
    from plait.web.app import create_app
    from plait.web.server import WebServer, listen

    def halt() -> None:
        stop.set()
        server.should_exit = True

    sys.set_int_max_str_digits(0)  # a state may hold long numbers; requests have their own limit
    with listen(host, port) as socket:
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{shown}]' if ':' in shown else shown}:{socket.getsockname()[1]}"
        client, stop = Client(**where.arguments), asyncio.Event()
        server = WebServer(create_app(client, rate=rate))
        # Uvicorn takes these over while it serves, and raises them again once it has stopped.
        with suppress(NotImplementedError):  # on Windows
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, halt)
        async with AsyncExitStack() as stack:
            if not await enter_when_up(stack, client, stop, wait=wait_for_servers):
                return
            connection = session_of(client).connection
            connection.health.on_death(halt)
            tokens, link = Tokens(connection.store.database), None
            if not await tokens.all():
                with suppress(Conflict):  # another replica came first
                    link = f"{url}/signin#{await tokens.create('admin', SCOPES)}"
            if json:
                say_json({"url": url, "sign_in": link})
            elif link:
                say(f"Sign in as admin. This link is shown once: {link}")
            say(f"Serving on {url}", err=True)
            await server.serve([socket])
            connection.health.require_alive()
