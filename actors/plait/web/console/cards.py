"""What a page offers a person to decide. `deciding.card` shows each."""

from plait.client import Client, inbox
from plait.client.inbox import Cursor
from plait.client.session import session_of
from plait.machine.snapshot import Snapshot
from plait.protocol.names import SEPARATOR
from plait.web import paging
from plait.web.console import doubts, mailboxes, questions
from plait.web.console.doubts import OpenDoubt
from plait.web.console.mailboxes import Mailbox
from plait.web.console.questions import OpenQuestion

Card = OpenQuestion | OpenDoubt | Mailbox


async def of_run(client: Client, run: Snapshot) -> list[Card]:
    """With those of its descendants. A mailbox is first, as it stays while others come and go."""
    boxes = await mailboxes.of_run(client, run.id)
    # An answer to a question must not be queued, and be taken for one to the next.
    boxed = {box.name for box in boxes if not box.asks}
    waits = [it for it in run.waits if it.name not in boxed or SEPARATOR in it.step]
    cards: list[Card | None] = [box for box in boxes if box.count or not box.asks]
    cards += [await questions.find(client, run.id, it.step) for it in waits[: paging.SIZE]]
    cards += [await doubts.find(client, run.id, it.id) for it in run.doubts[: paging.SIZE]]
    return [each for each in cards if each]


async def in_doubt(client: Client, after: Cursor | None) -> tuple[list[OpenDoubt], Cursor | None]:
    found, more = await inbox.waiting(session_of(client), "doubt", after, paging.SIZE)
    cards = [await doubts.opened(client, each.fold, each.step) for each in found]
    return [each for each in cards if each], more
