"""Messages that the broker has set aside. Their work is in the log, so none holds the only copy."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256

from plait.broker.base import DeadLetter
from plait.core.errors import PlaitError
from plait.core.messages import Marker, read_batch
from plait.wire.wire import Wire


@dataclass(frozen=True)
class Summary:
    """It leaves out the state that a command may carry."""

    id: str
    queue: str | None
    reason: str
    size: int
    runs: list[str]
    unreadable: str | None  # why this process cannot decode it


def letter_id(letter: DeadLetter) -> str:
    return sha256(letter.body).hexdigest()[:12]


def summarize(wire: Wire, letter: DeadLetter) -> Summary:
    try:
        messages = read_batch(wire.log.cipher.decrypt(letter.body))
        runs, why = sorted({each.run for each in messages if not isinstance(each, Marker)}), None
    except (ValueError, PlaitError) as error:
        runs, why = [], str(error) or "it is not a message of Plait's"
    return Summary(letter_id(letter), letter.queue, letter.reason, len(letter.body), runs, why)


async def resend(wire: Wire, letters: Iterable[DeadLetter]) -> int:
    """Each goes back to its queue before it is dropped. One whose queue is unknown stays."""
    sent = []
    for letter in letters:
        if letter.queue is not None:
            await wire.broker.publish(letter.queue, letter.body)
            sent.append(letter)
    await drop(wire, sent)
    return len(sent)


async def drop(wire: Wire, letters: Iterable[DeadLetter]) -> None:
    """Only as many copies as were named: one that was resent may be back already."""
    left = Counter(letter.body for letter in letters)

    def unwanted(body: bytes) -> bool:
        left[body] -= 1
        return left[body] >= 0

    await wire.broker.drop_dead_letters(unwanted)
