"""What Plait needs of a broker. Any message may come twice, late or never."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

from plait.protocol.errors import Unavailable


class BrokerRefused(Unavailable):
    """The broker answers, but says no, until someone changes its permissions or limits."""

    def __init__(self, message: str, reason: str = "the broker refuses a request") -> None:
        super().__init__(message)
        self.reason = reason


class TooManyQueues(BrokerRefused):
    """The broker is at its limit of queues."""


def public_reason(error: Exception) -> str:
    """Fit for a probe: unlike the error's text, it names no server, user or queue."""
    return error.reason if isinstance(error, BrokerRefused) else "the broker does not answer"


class Reports(Protocol):
    """Where a broker says that it cannot consume, since `get` only waits."""

    def report(self, part: str, reason: str) -> None: ...

    def clear(self, part: str) -> None: ...


class DeadLetter(NamedTuple):
    body: bytes
    queue: str | None  # where it came from, if the broker says
    reason: str  # "rejected" by a consumer, or the broker's own, such as "delivery_limit"


class Delivery(Protocol):
    """One message. Settling it never raises: if the link is gone, it just comes again."""

    @property
    def body(self) -> bytes: ...

    @property
    def redelivered(self) -> bool:
        """Whether a consumer had it before, if only fetched ahead, and did not settle it."""

    async def ack(self) -> None: ...

    async def dead_letter(self) -> None:
        """Set aside a message that cannot be read, so that it stops nobody."""


class Subscription(Protocol):
    """One consumer of one queue."""

    async def open(self) -> None:
        """Optional. Raises `BrokerRefused` unless we may publish, and consume this queue."""

    async def get(self) -> Delivery:
        """Wait for the next message, through any outage. Cancelling this loses nothing."""

    async def pause(self) -> None:
        """Give back what was fetched ahead, and fetch nothing more until the next `get`."""

    async def close(self) -> None:
        """Stop, and give back every message that is not settled."""


class Broker(Protocol):
    @property
    def shared(self) -> bool:
        """Whether other processes see these queues."""

    async def open(self) -> None:
        """Connect, or raise `Unavailable` or `InvalidSetting`."""

    async def close(self) -> None: ...

    async def publish(self, queue: str, body: bytes) -> None:
        """Return once the broker has confirmed the message, or raise `Unavailable`."""

    def subscribe(self, queue: str) -> Subscription: ...

    async def purge(self, queue: str) -> None:
        """Drop the messages that wait, not those that a consumer holds. It creates no queue."""

    async def read_dead_letters(self) -> list[DeadLetter]:
        """The messages that were set aside, oldest first. Reading leaves them there."""

    async def count_dead_letters(self) -> int:
        """Without reading them. Raises `Unavailable` if the broker is away."""

    async def drop_dead_letters(self, unwanted: Callable[[bytes], bool]) -> None: ...


@runtime_checkable
class LastingQueues(Protocol):
    """A broker whose queues stay, and count against its limits, until they are removed."""

    async def remove(self, queue: str) -> bool:
        """Delete it with its messages, unless it has a consumer. Says whether it is gone.

        No two processes may be removing the same queue at once.
        """
