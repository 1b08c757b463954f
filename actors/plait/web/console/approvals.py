"""The routes by which questions are answered: in the console, and by a link to one."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from plait.client import Client
from plait.client.session import session_of
from plait.protocol.errors import NotWaiting
from plait.store.tokens import Token
from plait.web import paging
from plait.web.access import Connected, tokens_of
from plait.web.api.files import attachment
from plait.web.console import mailboxes, questions
from plait.web.console.outcomes import Place
from plait.web.console.rendering import Page, render, url
from plait.web.console.replies import as_json, reply, wants_json
from plait.web.console.search import Wanted, search
from plait.web.console.signin import Visitor, own_form, posted
from plait.web.links import read_link

router = APIRouter(route_class=Page)
Seq = Annotated[int, Query(ge=0, lt=1 << 62)]


@router.get("/approvals")
async def approvals(
    request: Request,
    client: Connected,
    token: Visitor,
    q: str = "",
    graph: str = "",
    tenant: str = "",
    mine: str = "",
    page: str = "",
) -> Response:
    wanted = Wanted(q.strip(), graph.strip(), tenant.strip(), mine)
    found = await search(client, wanted, token, paging.read_cursor(page))
    more = paging.write_cursor(found.more)
    return render(request, "approvals", found=found, filters=asdict(wanted), page=page, more=more)


@router.post("/approvals")
async def answer(
    request: Request,
    client: Connected,
    token: Visitor,
    run: str,
    step: str = "",
    mailbox: str = "",
    since: Seq = 0,
    asked: Seq = 0,
) -> Response:
    sent = await posted(request, token, "answer")
    if mailbox:
        place = Place(client.run(run).id, "", since, once=sent.get("once", ""))
        outcome = await mailboxes.send(client, place, mailbox, token, sent)
        boxes = [] if wants_json(request) else await mailboxes.of_run(client, place.run)
        box = next((each for each in boxes if each.name == mailbox), None)
        return reply(request, outcome, url("/run", id=run), card=box, sent=sent)
    place = Place(*questions.owner_of(client, run, step), since, asked, sent.get("once", ""))
    outcome = await questions.answer(client, place, token, sent)
    card = None if wants_json(request) else await questions.find(client, run, step)
    return reply(request, outcome, "/approvals", card=card, sent=sent)


@router.get("/approvals/outcome")
async def outcome(
    client: Connected,
    _: Visitor,
    run: str,
    step: str = "",
    mailbox: str = "",
    since: Seq = 0,
    asked: Seq = 0,
    once: str = "",
) -> Response:
    if mailbox:
        place = Place(client.run(run).id, "", since, once=once)
        return as_json(await mailboxes.outcome(client, place, mailbox))
    place = Place(*questions.owner_of(client, run, step), since, asked, once)
    return as_json(await questions.outcome(client, place))


@router.get("/file")
async def file(client: Connected, _: Visitor, id: str) -> Response:
    return await attachment(client, id)


async def _linked(request: Request, client: Client, text: str) -> tuple[Place, Token]:
    link = await read_link(tokens_of(request), text, await session_of(client).store.read_time())
    return Place(*questions.owner_of(client, link.run, link.step)), link.token


async def _shown(client: Client, place: Place) -> questions.OpenQuestion:
    if question := await questions.find(client, place.run, place.step):
        return await questions.for_outsider(client, question)
    raise NotWaiting("This question is closed: it was answered, timed out, or was withdrawn.")


@router.get("/answer/{text}")
async def show_link(
    request: Request,
    client: Connected,
    text: str,
    file: str = "",
    since: Seq = 0,
    asked: Seq = 0,
    once: str = "",
) -> Response:
    place, token = await _linked(request, client, text)
    if since and wants_json(request):
        place = replace(place, since=since, asked=asked, once=once)
        return as_json(await questions.outcome(client, place, outsider=True))
    question = await _shown(client, place)
    if not file:
        return _link_page(request, question, token)
    if not (question.shown and file in question.shown.files()):
        raise HTTPException(404, "This question has no such file.")
    return await attachment(client, file)


@router.post("/answer/{text}")
async def answer_link(
    request: Request, client: Connected, text: str, since: Seq = 0, asked: Seq = 0
) -> Response:
    sent = await own_form(request)
    place, token = await _linked(request, client, text)
    place = replace(place, since=since, asked=asked, once=sent.get("once", ""))
    outcome = await questions.answer(client, place, token, sent, outsider=True)
    if outcome.state == "refused" and not wants_json(request):
        return _link_page(request, await _shown(client, place), token, sent, outcome)
    if outcome.state == "taken":
        outcome = replace(outcome, message=f"{outcome.message} You can close this page.")
    return reply(request, outcome)


def _link_page(
    request: Request,
    question: questions.OpenQuestion,
    token: Token,
    sent: Mapping[str, str] | None = None,
    refusal: object = None,
) -> Response:
    about = {"question": question, "barred": question.barred(token), "sent": sent or {}}
    return render(request, "link", 422 if refusal else 200, refusal=refusal, **about)
