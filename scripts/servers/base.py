"""What every private server has in common, however it is run."""

import random
import secrets
import socket
import struct
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

HOST = "127.0.0.1"
USER = "plait"
START_TIMEOUT = 90


class NoServer(Exception):
    """A server cannot be found, installed or started."""


@dataclass(frozen=True)
class Kind:
    name: str
    package: str  # in conda-forge, and in apt if that has it
    variable: str
    setting: str
    schemes: tuple[str, ...]
    url: str
    # An open port is not enough: a server is ready when it gives this reply to this greeting.
    greeting: bytes
    reply: bytes


_STARTUP = b"user\0plait\0database\0postgres\0\0"

POSTGRES = Kind(
    name="PostgreSQL",
    package="postgresql",
    variable="PLAIT_TEST_POSTGRES",
    setting="PLAIT_LOG",
    schemes=("postgresql://", "postgres://"),
    url="postgresql://{login}@{place}/postgres",
    greeting=struct.pack("!IHH", 8 + len(_STARTUP), 3, 0) + _STARTUP,
    reply=b"R",
)
RABBITMQ = Kind(
    name="RabbitMQ",
    package="rabbitmq-server",
    variable="PLAIT_TEST_RABBITMQ",
    setting="PLAIT_BROKER",
    schemes=("amqp://", "amqps://"),
    # AMQP cannot list queues, so tests clean up through the management API. Plait ignores it.
    url="amqp://{login}@{place}/?management_port={management_port}",
    greeting=b"AMQP\0\0\x09\x01",
    reply=b"\x01",
)
S3 = Kind(
    name="MinIO",
    package="minio-server",
    variable="PLAIT_TEST_S3",
    setting="PLAIT_TEST_S3",  # not PLAIT_FILES, which may name a bucket in use
    schemes=("s3://",),
    url="s3://{login}@plait/files?endpoint=http://{place}",
    greeting=b"GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n",
    reply=b"HTTP/1.0 200",
)


def free_port() -> int:
    """A port below the ephemeral range, so no client takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port


class Server(ABC):
    """A private server. Its URL never changes, and its methods block until they are done."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.port = free_port()
        self.management_port = free_port()
        self.password = secrets.token_hex(8)
        login, place = f"{USER}:{self.password}", f"{HOST}:{self.port}"
        self.url = kind.url.format(login=login, place=place, management_port=self.management_port)

    def start(self) -> None:
        self._launch()
        deadline = time.monotonic() + START_TIMEOUT
        while not self._answers():
            if not self._alive() or time.monotonic() > deadline:
                raise NoServer(f"{self.kind.name} did not start:\n{self._output()[-4000:]}")
            time.sleep(0.05)

    def restart(self) -> None:
        self.stop()
        self.start()

    def wipe(self) -> None:
        """Restart with no data."""
        self.remove()
        self.start()

    @abstractmethod
    def stop(self) -> None:
        """Shut down, and keep the data."""

    @abstractmethod
    def remove(self) -> None:
        """Stop, and delete the data."""

    @abstractmethod
    def _launch(self) -> None: ...

    @abstractmethod
    def _alive(self) -> bool: ...

    @abstractmethod
    def _output(self) -> str: ...

    def _answers(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=2) as link:
            link.sendall(self.kind.greeting)
            return link.recv(len(self.kind.reply)) == self.kind.reply
        return False
