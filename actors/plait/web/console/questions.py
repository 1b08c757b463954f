"""An open question with its form, and the answering of it."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, ClassVar

from plait.audit.story.adopted import is_adopted
from plait.audit.story.agents import is_agent
from plait.audit.story.conversations import MAILBOX
from plait.client import Client
from plait.client.inbox import answer_schema
from plait.client.session import session_of
from plait.client.signals import takes_signals
from plait.machine.fold import Fold
from plait.machine.journal import LoggedCall
from plait.machine.rows import StepRow
from plait.machine.snapshot import Wait, item_of, moment, wait_of
from plait.protocol.errors import InvalidValue, NotAllowed, NotWaiting
from plait.protocol.names import check_name, root_of, split_ref, step_ref
from plait.protocol.shape import Shape, has_sensitive
from plait.store.fold_cache import LATEST
from plait.store.tokens import Token
from plait.web.access import by
from plait.web.console import outcomes
from plait.web.console.fields import Builder, Schema
from plait.web.console.forms import Form, Unfit, form_for, in_words
from plait.web.console.outcomes import Place
from plait.web.console.replies import Outcome
from plait.web.console.values import Shown, show

_HIDDEN = "It did not fit."


def new_id() -> str:
    """What a form sends under, so that sending it again cannot count twice."""
    return secrets.token_hex(16)


@dataclass(frozen=True)
class OpenQuestion:
    card: ClassVar = "question"
    place: Place
    graph: str
    wait: Wait
    form: Form
    since: datetime
    paused: bool
    item: Shown | None  # in a map, whose questions may all have the same words
    once: str = field(default_factory=new_id)

    @property
    def shown(self) -> Shown | None:
        return None if self.wait.question is None else show(self.wait.question)

    @property
    def standing(self) -> str:
        problem = (
            self.wait.problem and f"The last answer was sent back: {in_words(self.wait.problem)}"
        )
        return " ".join(filter(None, [problem, outcomes.PAUSED if self.paused else ""]))

    def barred(self, token: Token) -> str | None:
        return barred(self.wait.allow, token)


def barred(allow: list[str] | None, token: Token) -> str | None:
    """Why this token may not answer. The log checks the roles again as it takes the answer."""
    if "answer" not in token.scopes:
        return "Your token lacks the scope 'answer'."
    if allow and not set(allow) & set(token.roles):
        return f"Only the role {' or '.join(allow)} may answer this."
    return None


def owner_of(client: Client, run: str, step: str) -> tuple[str, str]:
    """The step may be a descendant's."""
    return split_ref(step_ref(client.run(run).id, check_name(step, "A step")))


async def find(client: Client, run: str, step: str) -> OpenQuestion | None:
    owner, step = owner_of(client, run, step)
    fold = await session_of(client).connection.cache.fold(owner, LATEST)
    return await opened(client, fold, fold.steps.get(fold.current_id(step)))


async def opened(client: Client, fold: Fold, row: StepRow | None) -> OpenQuestion | None:
    if row is None or (row.kind, row.phase) != ("wait", "waiting") or fold.run.end or row.sleeps:
        return None
    # A fold may move on at each await, so all that is needed of it is taken first.
    run, wait, call = fold.run, wait_of(fold, row), fold.flows.call(row.id)
    place, since, paused = Place(run.id, row.id, run.seq, row.asked), moment(row.began), row.held
    parameters = _parameters(fold, wait.question) if row.declared else None
    item = None if (value := item_of(fold, row)) is None else show(value, 1)
    shapes = session_of(client).store.shapes
    shape = await shapes.read(run.shape)
    if wait.name not in shape["nodes"]:  # a deploy has added it
        shape = await shapes.current(run.graph, run.version)
    node = shape["nodes"].get(wait.name)
    if not (call or (node and takes_signals(node))):
        return None
    form = form_for(typed_schema(shape, call, wait.name), wait.question, parameters)
    return OpenQuestion(place, run.graph, wait, form, since, paused, item)


def is_chat(shape: Shape, wait: str) -> bool:
    """Whether it waits for an agent's next message. Its question is then only the last reply."""
    return wait == MAILBOX and (is_agent(shape) or is_adopted(shape))


def typed_schema(shape: Shape, call: LoggedCall | None, wait: str) -> Schema:
    """A chat also takes files, or its framework's own input, but here a message is text."""
    schema = answer_schema(shape, call, wait)
    usual = Builder(schema.get("$defs", {})).options(schema)[0]
    return usual if is_chat(shape, wait) and usual.get("type") == "string" else schema


def _parameters(fold: Fold, question: Any) -> dict[str, Any] | None:
    """An agent's state has the schemas of the tools that its model was last offered."""
    match fold.state.get("setup"), question:
        case {"tools": [*tools]}, {"tool": name}:
            return next((each["parameters"] for each in tools if each["name"] == name), None)
    return None


async def for_outsider(client: Client, question: OpenQuestion) -> OpenQuestion:
    hidden = question.wait.problem and await _has_secrets(client, question.place.run)
    wait = replace(question.wait, problem=_HIDDEN) if hidden else question.wait
    return replace(question, wait=wait, paused=False, item=None)


async def _has_secrets(client: Client, run: str) -> bool:
    """A validator's message may quote any field, and a link's holder may not read the run."""
    return has_sensitive(await session_of(client).shape(root_of(run)))


async def answer(
    client: Client, place: Place, token: Token, sent: Mapping[str, str], *, outsider: bool = False
) -> Outcome:
    place = replace(place, once=place.once or new_id())
    if question := await find(client, place.run, place.step):
        if why := question.barred(token):
            raise NotAllowed(why)
        since = min(place.since or question.place.since, question.place.since)
        place, wait = replace(question.place, since=since, once=place.once), question.wait
        try:
            with suppress(NotWaiting):  # the outcome says what came first
                await client.run(place.run).signal(
                    wait.name,
                    question.form.read(sent),
                    step=wait.step,
                    id=place.once,
                    by=by(token),
                    reason=sent.get("reason", "").strip() or None,
                    roles=token.roles,
                )
        except Unfit as unfit:
            return unfit.outcome
        except InvalidValue as error:
            refused = Outcome("refused", "Nothing was recorded.", str(error))
            return await _explained(client, place, refused, outsider)
    return await outcomes.settled(lambda: outcome(client, place, outsider=outsider))


async def outcome(client: Client, place: Place, *, outsider: bool = False) -> Outcome:
    found = await outcomes.of_question(client, place, outsider=outsider)
    return await _explained(client, place, found, outsider) if found.problem else found


async def _explained(client: Client, place: Place, refused: Outcome, outsider: bool) -> Outcome:
    if outsider and await _has_secrets(client, place.run):
        return Outcome("refused", f"{refused.message} {_HIDDEN}")
    question = await find(client, place.run, place.step)
    return (question.form if question else Form("boolean")).explain(refused)
