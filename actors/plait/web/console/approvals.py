"""The questions that wait for a person, and the page of a link to one."""

from fastapi import APIRouter, Request, Response

from plait.client import Client, inbox
from plait.client.session import session_of
from plait.machine.snapshot import Wait
from plait.store.tokens import Token
from plait.web import paging
from plait.web.access import Connected, tokens_of
from plait.web.console import questions
from plait.web.console.forms import form_for
from plait.web.console.questions import OpenQuestion
from plait.web.console.rendering import Page, done, render
from plait.web.console.signin import Visitor, own_form, posted
from plait.web.links import read_link

router = APIRouter(route_class=Page)


@router.get("/approvals")
async def approvals(request: Request, client: Connected, _: Visitor, page: str = "") -> Response:
    items, more = await inbox.page(
        session_of(client), "answer", paging.read_cursor(page), paging.SIZE
    )
    asked = [
        OpenQuestion(
            i.run, i.graph, i.about, form_for(i.answer_schema or {}, i.about.question), i.since
        )
        for i in items
        if isinstance(i.about, Wait)
    ]
    return render(request, "approvals", questions=asked, page=page, more=paging.write_cursor(more))


@router.post("/approvals")
async def answer(
    request: Request, client: Connected, token: Visitor, run: str, step: str
) -> Response:
    sent = await posted(request, token, "answer")
    question = await questions.still_open(client, run, step)
    return done(request, await questions.answer(client, question, token, sent), "/approvals")


async def _linked(request: Request, client: Client, text: str) -> tuple[OpenQuestion, Token]:
    link = await read_link(tokens_of(request), text, await session_of(client).store.read_time())
    return await questions.still_open(client, link.run, link.step), link.token


@router.get("/answer/{text}")
async def show_link(request: Request, client: Connected, text: str) -> Response:
    question, token = await _linked(request, client, text)
    question = await questions.for_outsider(client, question)
    return render(request, "link", question=question, barred=question.barred(token))


@router.post("/answer/{text}")
async def answer_link(request: Request, client: Connected, text: str) -> Response:
    sent = await own_form(request)
    question, token = await _linked(request, client, text)
    said = await questions.answer(client, question, token, sent)
    return done(request, f"{said} You can close this page.")
