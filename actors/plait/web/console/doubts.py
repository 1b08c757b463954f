"""A call that is in doubt: what it was, what each word on it will lead to, and the giving of it."""

from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Final

from fastapi import APIRouter, Request, Response

from plait.client import Client
from plait.client.doubts import is_of_format_1
from plait.client.session import session_of
from plait.machine.fold import Fold
from plait.machine.rows import RunRow, StepRow
from plait.machine.snapshot import Doubt, doubt_of, item_of
from plait.protocol import records
from plait.protocol.errors import Conflict, InvalidValue
from plait.protocol.events import Event
from plait.protocol.names import flow_of
from plait.store.fold_cache import LATEST
from plait.store.tokens import Token
from plait.web.access import Connected, by, require_approver
from plait.web.console.approvals import Seq
from plait.web.console.fields import ABSENT, Builder, Field
from plait.web.console.forms import Form, Unfit
from plait.web.console.outcomes import events_of, rows_of
from plait.web.console.questions import owner_of
from plait.web.console.reading import read_json
from plait.web.console.rendering import Page, url
from plait.web.console.replies import Outcome, as_json, reply, wants_json
from plait.web.console.signin import Visitor, posted
from plait.web.console.values import Shown, phrase, show

router = APIRouter(route_class=Page)
_FOR_THE_MODEL: Final = {"type": "string", "description": "What it returned. The model is told."}


@dataclass(frozen=True)
class OpenDoubt:
    card: ClassVar = "doubt"
    run: str
    graph: str
    since: int  # the last event that its card knows of
    doubt: Doubt
    item: Any
    result: Field | None  # named "patch" if it is fields of the state
    if_happened: str
    if_not: str

    @property
    def given(self) -> list[tuple[str, Shown]]:
        parts = {"Arguments": self.doubt.arguments, "Item": self.item}
        return [(name, show(value, 1)) for name, value in parts.items() if value is not None]


async def find(client: Client, run: str, doubt: str) -> OpenDoubt | None:
    owner, doubt = owner_of(client, run, doubt)
    fold = await session_of(client).connection.cache.fold(owner, LATEST)
    step, _, attempt = doubt.rpartition("@")
    row = fold.steps.get(fold.current_id(step))
    return await opened(client, fold, row) if row and str(row.attempt) == attempt else None


async def opened(client: Client, fold: Fold, step: StepRow) -> OpenDoubt | None:
    shape = await session_of(client).store.shapes.read(fold.run.shape)
    if step.phase != "doubt":
        return None
    run, call, result = fold.run, fold.flows.call(step.id), None
    if step.duty == "node" and (step.declared or is_of_format_1(shape)):
        result = Builder({}).field("f0", "Result", _FOR_THE_MODEL)
    elif step.duty == "node" and call:
        own = {key: part for key, part in call.returns.items() if key != "title"}
        result = Builder(own.get("$defs", {})).field("f0", "Result", own, required=bool(own))
        result = None if own.get("type") == "null" else result
    elif not flow_of(step.id):
        about = f"A JSON object, with any of these: {', '.join(shape['reducers'])}."
        schema = {"type": "object", "description": about}
        result = Builder({}).field("patch", "Fields that it sets", schema)
    consequences = _if_happened(run), _if_not(run, step)
    doubt = doubt_of(fold, step)
    item = item_of(fold, step) if call or doubt.arguments is None else None
    return OpenDoubt(run.id, run.graph, run.seq, doubt, item, result, *consequences)


def _if_happened(run: RunRow) -> str:
    if run.end and run.undo:
        return f"The run stays {run.end}, and undoes the calls that can be undone."
    if run.end == "cancelled":
        return "The run stays cancelled."
    if run.end == "failed":
        return "The run has failed, and goes on only if it is retried."
    return "The run goes on when it is resumed." if run.paused else "The run goes on."


def _if_not(run: RunRow, step: StepRow) -> str:
    if step.abandoned:
        why = f"the run is {run.end}" if run.end == "cancelled" else "the run no longer needs it"
        return f"The call will not be made again, since {why}."
    if run.end and step.duty == "node":
        return "The run has failed, so the call will be made again only if the run is retried."
    return f"The call will be made again{' when the run is resumed' if run.paused else ''}."


@router.post("/problems")
async def resolve(
    request: Request,
    client: Connected,
    token: Visitor,
    run: str,
    doubt: str,
    happened: bool,
    since: Seq = 0,
) -> Response:
    sent = await posted(request, token, "operate")
    card, own = await find(client, run, doubt), False
    try:
        if card:
            await _resolve(client, card, token, happened, sent)
            own = True
    except Conflict:
        pass  # the outcome says what came first
    except InvalidValue as error:
        name = card.result.name if card and card.result and happened else ""
        unfit = error if isinstance(error, Unfit) else _unfit(name, error)
        again = None if wants_json(request) else card
        return reply(request, unfit.outcome, card=again, sent=sent)
    found = await _outcome(
        client, run, doubt, card.since if card else since, token if own else None
    )
    if not own and found.state == "closed":
        found = replace(found, message=f"{found.message} Your word was not used.")
    return reply(request, found, url("/run", id=run))


async def _resolve(
    client: Client, card: OpenDoubt, token: Token, happened: bool, sent: dict[str, str]
) -> None:
    field, run = card.result, client.run(card.run)
    given: dict[str, Any] = {}
    if text := sent.get("result", "").strip():  # from a page that an older server has made
        given["result"] = read_json(text)
    elif field and happened:
        value = Form("value", [field]).read(sent)
        if value is not ABSENT and value is not None:
            given["patch" if field.name == "patch" else "result"] = value
    elif field and not field.is_untouched(sent):
        why = "Only a call that happened has a result. Clear this, or choose “It happened”."
        raise Unfit({field.name: why}, "Nothing was recorded.")
    if sent.get("patch", "").strip() and "patch" not in given:
        raise Unfit({}, "This call has a result, and sets no field. Reload the page.")
    if given:
        await require_approver(token, run)
    reason = sent.get("reason", "").strip() or None
    await run.resolve(card.doubt.id, happened=happened, by=by(token), reason=reason, **given)


def _unfit(name: str, error: InvalidValue) -> Unfit:
    said = str(error).removeprefix("the value: ").removeprefix("the stored state: ")
    if name:
        return Unfit({name: said}, "Nothing was recorded.")
    return Unfit({}, f"Nothing was recorded: {said}")


@router.get("/problems/outcome")
async def outcome(
    client: Connected, token: Visitor, run: str, doubt: str, since: Seq = 0, once: str = ""
) -> Response:
    return as_json(await _outcome(client, run, doubt, since, token if once else None))


async def _outcome(
    client: Client, run_id: str, doubt: str, since: int, sender: Token | None
) -> Outcome:
    owner, doubt = owner_of(client, run_id, doubt)
    id, _, attempt = doubt.rpartition("@")
    run, step = await rows_of(client, owner, id)
    word, repeated = await _word(client, run, step.id if step else id, attempt, since)
    if word is None:
        if step is None or str(step.attempt) != attempt:
            return Outcome("closed", "This was settled meanwhile. The run's page tells how.")
        if step.phase != "doubt":
            return Outcome("held", "The run is finding out by itself whether it happened.")
        return Outcome("open", "Your word was not recorded. Give it again." if sender else "")
    assert isinstance(word.record, records.Resolution)
    if word.record.happened:
        then = _if_happened(run)
    elif repeated:
        then = "The call has been made again."
    else:
        then = _if_not(run, step or StepRow(id, "", "tool", "", abandoned=True))
    said, payload = "it happened" if word.record.happened else "it did not happen", word.payload
    if "result" in payload:
        said += f", with the result {phrase(payload['result'])}"
    if sender and payload.get("by") == sender.name:
        return Outcome("taken", f"Recorded: {said}. {then}")
    return Outcome("closed", f"Resolved by {payload.get('by', 'someone else')}: {said}. {then}")


async def _word(
    client: Client, run: RunRow, step: str, attempt: str, since: int
) -> tuple[Event | None, bool]:
    """The resolution of this attempt, and whether the call was then made again."""
    word = None
    async with aclosing(events_of(client, run, since)) as events:
        async for event in events:
            record = event.record if event.step == step else None
            if (
                not word
                and isinstance(record, records.Resolution)
                and str(event.attempt) == attempt
            ):
                word = event
                if record.happened:
                    break
            elif word and isinstance(record, records.Claim):
                return word, True
    return word, False
