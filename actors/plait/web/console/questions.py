"""An open question with its form, and the answering of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from plait.client import Client
from plait.client.inbox import answer_schema
from plait.client.session import session_of
from plait.client.signals import takes_signals
from plait.machine.snapshot import Wait, wait_of
from plait.protocol.errors import NotAllowed, NotWaiting
from plait.protocol.names import check_name, root_of, split_ref, step_ref
from plait.protocol.shape import has_sensitive
from plait.store.fold_cache import LATEST
from plait.store.tokens import Token
from plait.web.access import by
from plait.web.console.forms import Form, form_for


@dataclass(frozen=True)
class OpenQuestion:
    run: str
    graph: str
    wait: Wait
    form: Form
    since: datetime | None = None

    def barred(self, token: Token) -> str | None:
        """Why this token may not answer. The log checks the roles again as it takes the answer."""
        if "answer" not in token.scopes:
            return "Your token lacks the scope 'answer'."
        if self.wait.allow and not set(self.wait.allow) & set(token.roles):
            return f"Only the role {' or '.join(self.wait.allow)} may answer this."
        return None


async def find(client: Client, run: str, step: str) -> OpenQuestion | None:
    """The step may be a descendant's."""
    connection = session_of(client).connection
    owner, step = split_ref(step_ref(client.run(run).id, check_name(step, "A step")))
    fold = await connection.cache.fold(owner, LATEST)
    row = fold.steps.get(step := fold.current_id(step))
    if row is None or (row.kind, row.phase) != ("wait", "waiting") or fold.run.end:
        return None
    graph, wait = fold.run.graph, wait_of(fold, row)
    shape = await connection.store.shapes.read(fold.run.shape)
    if wait.name not in shape["nodes"]:  # a deploy has added it
        shape = await connection.store.shapes.current(graph, fold.run.version)
    node, call = shape["nodes"].get(wait.name), fold.flows.call(step)
    if row.sleeps or not (call or (node and takes_signals(node))):
        return None
    form = form_for(answer_schema(shape, call, wait.name), wait.question)
    return OpenQuestion(owner, graph, wait, form)


async def still_open(client: Client, run: str, step: str) -> OpenQuestion:
    if question := await find(client, run, step):
        return question
    raise NotWaiting("This question is closed: it was answered, timed out, or was withdrawn.")


async def for_outsider(client: Client, question: OpenQuestion) -> OpenQuestion:
    """A validator's message may quote any field, and a link's holder may not read the run."""
    if question.wait.problem and has_sensitive(
        await session_of(client).shape(root_of(question.run))
    ):
        return replace(question, wait=replace(question.wait, problem="it did not fit."))
    return question


async def answer(
    client: Client, question: OpenQuestion, token: Token, sent: Mapping[str, str]
) -> str:
    """Returns what to tell the person."""
    if why := question.barred(token):
        raise NotAllowed(why)
    wait, reason = question.wait, sent.get("reason", "").strip() or None
    await client.run(question.run).signal(
        wait.name,
        question.form.read(sent),
        step=wait.step,
        by=by(token),
        reason=reason,
        roles=token.roles,
    )
    return {"true": "Approved.", "false": "Rejected."}.get(sent.get("approve", ""), "Answered.")
