"""Messages that the broker has set aside. Their work is in the log, so none holds the only copy."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256

from plait.dispatch.brokers.base import DeadLetter
from plait.dispatch.connection import Connection
from plait.protocol.errors import InvalidValue, PlaitError
from plait.protocol.messages import Marker, read_batch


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


def summarize(connection: Connection, letter: DeadLetter) -> Summary:
    try:
        messages = read_batch(connection.store.cipher.decrypt(letter.body))
        runs, why = sorted({each.run for each in messages if not isinstance(each, Marker)}), None
    except (ValueError, PlaitError) as error:
        runs, why = [], str(error) or "it is not a message of Plait's"
    return Summary(letter_id(letter), letter.queue, letter.reason, len(letter.body), runs, why)


async def choose(connection: Connection, ids: list[str] | None, all: bool) -> list[DeadLetter]:
    if bool(ids) == all:
        raise InvalidValue("Give either ids from `plait dead ls`, or --all.")
    letters = await connection.broker.read_dead_letters()
    if unknown := sorted(set(ids or ()) - set(map(letter_id, letters))):
        raise InvalidValue(f"There is no dead letter {unknown[0]!r:.40}. See `plait dead ls`.")
    return [each for each in letters if not ids or letter_id(each) in ids]


async def resend(connection: Connection, letters: Iterable[DeadLetter]) -> int:
    """Each goes back to its queue before it is dropped. One whose queue is unknown stays."""
    sent = []
    for letter in letters:
        if letter.queue is not None:
            await connection.broker.publish(letter.queue, letter.body)
            sent.append(letter)
    await drop(connection, sent)
    return len(sent)


async def drop(connection: Connection, letters: Iterable[DeadLetter]) -> None:
    """Only as many copies as were named: one that was resent may be back already."""
    left = Counter(letter.body for letter in letters)

    def unwanted(body: bytes) -> bool:
        left[body] -= 1
        return left[body] >= 0

    await connection.broker.drop_dead_letters(unwanted)
