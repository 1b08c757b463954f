"""The box in which a message is written to a run, which takes it whatever it is doing."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, Final

from plait.client import Client
from plait.client.session import session_of
from plait.machine.fold import Fold
from plait.machine.snapshot import wait_of
from plait.protocol.errors import InvalidValue, NotWaiting
from plait.protocol.shape import NodeShape, Shape
from plait.store.fold_cache import LATEST
from plait.store.tokens import Token
from plait.web.access import by
from plait.web.console import outcomes
from plait.web.console.forms import Form, Unfit, form_for, in_words
from plait.web.console.outcomes import Place
from plait.web.console.questions import is_chat, new_id, typed_schema
from plait.web.console.replies import Outcome
from plait.web.console.values import Shown, show

_SHOWN: Final = 20


@dataclass(frozen=True)
class Mailbox:
    card: ClassVar = "mailbox"
    place: Place
    name: str
    form: Form
    asks: bool  # a step waits for it with a question, which has a card of its own
    queued: list[Shown]  # the last of them
    count: int
    standing: str
    once: str = field(default_factory=new_id)


async def of_run(client: Client, run: str) -> list[Mailbox]:
    session = session_of(client)
    shape = await session.shape(run)
    fold = await session.connection.cache.fold(run, LATEST)
    nodes = {} if fold.run.end else shape["nodes"]
    return [
        _mailbox(fold, shape, name) for name, node in nodes.items() if _is_open(fold, name, node)
    ]


def _is_open(fold: Fold, name: str, node: NodeShape) -> bool:
    """One that is only drained does not invite messages, but those that it has are shown."""
    if node.get("mailbox") != name or "into" not in node:
        return False
    return node.get("wait") == "mailbox" or name in fold.run.mail


def _mailbox(fold: Fold, shape: Shape, name: str) -> Mailbox:
    node = shape["nodes"][name]
    takers = [step for step in fold.steps.values() if step.mailbox == name]
    wait = next((wait_of(fold, step) for step in takers if step.phase == "waiting"), None)
    patches = [patch for step in takers for patch in fold.offers.get(step.id, ())]
    patches += [patch for _, patch in fold.mail.get(name, ())]
    queued = [new[0] if "item" in node else new for patch in patches for *_, new in patch]
    standing = outcomes.stopped(fold.run).strip()
    if wait and wait.problem:
        standing = f"The last message was sent back: {in_words(wait.problem)} {standing}"
    return Mailbox(
        Place(fold.run.id, "", fold.run.seq),
        name,
        form_for(typed_schema(shape, None, name), label="Your message"),
        wait is not None and wait.question is not None and not is_chat(shape, name),
        [*map(show, queued[-_SHOWN:])],
        len(queued),
        standing,
    )


async def _form(client: Client, run: str, name: str) -> Form:
    shape = await session_of(client).shape(run)
    if name not in shape["nodes"] or shape["nodes"][name].get("mailbox") != name:
        raise NotWaiting(f"Run {run!r} has no mailbox {name!r:.80}.")
    return form_for(typed_schema(shape, None, name))


async def send(
    client: Client, place: Place, name: str, token: Token, sent: Mapping[str, str]
) -> Outcome:
    form = await _form(client, place.run, name)
    place = replace(place, once=place.once or new_id())
    latest = replace(place, since=(await session_of(client).row(place.run)).seq)
    try:
        with suppress(NotWaiting):  # the outcome says that the run has ended
            await client.run(place.run).signal(
                name,
                form.read(sent),
                id=place.once,
                by=by(token),
                reason=sent.get("reason", "").strip() or None,
            )
    except Unfit as unfit:
        return unfit.outcome
    except InvalidValue as error:
        return form.explain(Outcome("refused", "Nothing was recorded.", str(error)))
    found = await outcomes.settled(lambda: outcome(client, latest, name))
    # Only a repeat is further back, and a box may have been open for a long conversation.
    return await outcome(client, place, name) if found.state in ("open", "closed") else found


async def outcome(client: Client, place: Place, name: str) -> Outcome:
    found = await outcomes.of_message(client, place)
    return (await _form(client, place.run, name)).explain(found) if found.problem else found
