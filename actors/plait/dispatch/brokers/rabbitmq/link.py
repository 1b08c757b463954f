"""One connection to RabbitMQ, made again when needed, and its failures in Plait's words.

aio-pika's robust connection is not used: it neither replays publishes nor notices a
deleted queue, so both sides need their own recovery anyway.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aiormq.exceptions import AuthenticationError, InvalidFrameError, ProbableAuthenticationError
from yarl import URL

from plait.credentials import HUNG_UP, tls_problem, was_reset
from plait.dispatch.brokers.base import BrokerRefused
from plait.dispatch.brokers.rabbitmq.address import parse, tls_context, with_password
from plait.dispatch.brokers.rabbitmq.refusals import closing_words, read_limit, read_refusal
from plait.protocol.errors import InvalidSetting, Unavailable
from plait.urls import redact

TIMEOUT = 10.0
CONNECT_TIMEOUT = 5.0
CLOSE_TIMEOUT = 3.0
HEARTBEAT = 10  # a silent connection is given up after three, about when one to the log is

# The libraries log a traceback for each lost connection; Plait reports it once, in a line.
for _library in map(logging.getLogger, ("aio_pika", "aiormq")):
    if _library.level == logging.NOTSET:
        _library.setLevel(logging.CRITICAL)


class AmqpLink:
    def __init__(self, url: str, purpose: str) -> None:
        self._nodes = deque(parse(url, HEARTBEAT))
        self._name = f"RabbitMQ at {redact(url)}"
        self._purpose = purpose
        self._connection: AbstractConnection | None = None
        self._lock = asyncio.Lock()
        self.closed = False

    @asynccontextmanager
    async def attempt(self, timeout: float | None = None) -> AsyncIterator[None]:
        """Bound some use of the link in time, and turn its failures into `Unavailable`."""
        seconds = timeout or TIMEOUT
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        try:
            async with asyncio.timeout(seconds):
                yield
        except (Exception, asyncio.CancelledError) as error:
            # aiormq raises CancelledError when a channel closes, and may turn a real one into
            # another error. Only the task knows whether it was cancelled.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError from None
            if isinstance(error, BrokerRefused):
                raise
            if isinstance(error, InvalidSetting):
                raise Unavailable(str(error)) from None
            if refused := read_refusal(error, self._name):
                raise refused from None
            raise Unavailable(f"{self._name} is unavailable: {_cause(error, seconds)}") from None

    async def open(self) -> None:
        """Connect now. Only here is a refused login the setting's fault, and not an outage."""
        self.closed = False
        async with self.attempt(CONNECT_TIMEOUT * len(self._nodes)):
            try:
                await self._connect()
                return
            except InvalidSetting as error:
                refusal = error
        raise refusal

    async def channel(self, *, confirms: bool = False) -> AbstractChannel:
        connection = await self._connect()
        return await connection.channel(publisher_confirms=confirms, on_return_raises=confirms)

    @asynccontextmanager
    async def scratch_channel(self) -> AsyncIterator[AbstractChannel]:
        """For requests: one that is refused or cancelled closes the channel it was made on."""
        channel = await self.channel()
        try:
            yield channel
        finally:
            await self.discard(channel)

    async def discard(self, resource: AbstractChannel | AbstractConnection | None) -> None:
        if resource is not None:
            with suppress(Unavailable):
                async with self.attempt(CLOSE_TIMEOUT):
                    await resource.close()

    async def close(self) -> None:
        self.closed = True
        async with self._lock:
            connection, self._connection = self._connection, None
            await self.discard(connection)

    async def _connect(self) -> AbstractConnection:
        async with self._lock:
            if self.closed:
                raise ConnectionError("this process has closed its connection")
            if self._connection is None or not self._connection.connected.is_set():
                await self.discard(self._connection)
                self._connection = await self._dial_any()
            return self._connection

    async def _dial_any(self) -> AbstractConnection:
        """The nodes take turns, so the one that was lost or kept silent is the last to be tried."""
        refusal: InvalidSetting | BrokerRefused | None = None
        for left in reversed(range(len(self._nodes))):
            node = self._nodes[0]
            self._nodes.rotate(-1)
            try:
                async with self.attempt(CONNECT_TIMEOUT) if left else nullcontext():
                    try:
                        return await self._dial(node)
                    except BrokerRefused as error:  # the setting is right, whatever other nodes say
                        refusal = error
                    except InvalidSetting as error:
                        refusal = refusal or error
            except Exception:
                if not left and not refusal:
                    raise
        assert refusal
        raise refusal

    async def _dial(self, node: URL) -> AbstractConnection:
        try:
            return await aio_pika.connect(
                with_password(node, self._name),
                ssl_context=tls_context(node, self._name),
                client_properties={"connection_name": f"plait {self._purpose}"},
            )
        except (AuthenticationError, ProbableAuthenticationError):
            problem = "refused the login. Check the user name and the password."
        except InvalidFrameError as error:
            words = closing_words(error)
            if limit := read_limit(words, self._name):
                raise limit from None
            if words.startswith("INTERNAL_ERROR"):  # as when the virtual host is down
                raise ConnectionError(words) from None
            if "OpenOk" in str(error):
                problem = "refused the virtual host. Check its name and the user's permissions."
            else:
                problem = "does not speak AMQP 0-9-1. Check the port."
        except Exception as error:
            if not (why := tls_problem(error, "cafile=", "certfile= and keyfile=")):
                if node.scheme == "amqps" and was_reset(error):
                    raise ConnectionError(HUNG_UP) from None
                raise
            problem = f"cannot be used: {why}"
        raise InvalidSetting(f"{self._name} {problem}")


def _cause(error: BaseException, seconds: float) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {seconds:g} s. It may be unreachable, or short of memory or disk."
    if isinstance(error, asyncio.CancelledError) or not str(error):
        return "the connection was lost"
    if isinstance(error, ConnectionError):
        return f"{error}. Check that it is running, and the URL."
    return str(error)
