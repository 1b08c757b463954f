"""The route that a front end posts to: in the user's own application, and in `plait serve`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated, Any, Final

from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from plait.client import Client
from plait.diagnostics import logger
from plait.graph.graph import Graph, programs_of
from plait.protocol.errors import InvalidValue, Unavailable
from plait.protocol.names import check_name
from plait.web.api.files import attachment
from plait.web.chat.errors import ChatError
from plait.web.chat.exchange import Exchange
from plait.web.chat.requests import read_input
from plait.web.chat.thread import Thread
from plait.web.problems import problem
from plait.web.sse import Send, kept_alive
from plait.web.users import User, check_agent

Guard = Callable[[Awaitable[None]], Awaitable[None]]  # does the work for as long as it may

_HEADERS: Final = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_ENCODER: Final = EventEncoder()


def chat_router(
    client: Client, agent: Graph[Any] | str, *, user: Callable[..., Any], path: str = "/chat"
) -> APIRouter:
    """A route that serves an agent over AG-UI, for `app.include_router`.

    `user` is a FastAPI dependency that signs the caller in. It returns a `User` or a user's id,
    and None to refuse. `client` must be open while the app serves. It may be a `Runtime`.
    """
    if not isinstance(client, Client):
        raise InvalidValue(f"chat_router takes a Client or a Runtime first; got {client!r:.60}.")
    if isinstance(agent, Graph):
        [program] = [each for each in programs_of([agent]) if each.name == agent.name]
        check_agent(program.shape)
    else:
        check_name(agent, "Unless it is a graph, the agent")
    if not callable(user):
        raise InvalidValue(f"user= takes a function that gives the user; got {user!r:.60}.")
    if not (isinstance(path, str) and path.startswith("/")):
        raise InvalidValue(f"path must begin with a slash; got {path!r:.60}.")
    router = APIRouter()

    @router.get(path, response_class=StreamingResponse, name="chat_file")
    @router.post(path, response_class=StreamingResponse)
    async def chat(request: Request, signed_in: Annotated[Any, Depends(user)]) -> Response:
        """Send the agent a message, or an answer, and get AG-UI's events. GET gives a file."""
        if signed_in is None:
            return problem(HTTPException(401, "Sign in first."))
        who = signed_in if isinstance(signed_in, User) else User(signed_in)
        return await respond(request, client, agent, who)

    return router


async def respond(
    request: Request,
    client: Client,
    agent: Graph[Any] | str,
    user: User,
    guard: Guard = lambda work: work,
) -> Response:
    try:
        if request.method == "GET":
            return await _download(request, client, agent, user)
        given = await read_input(request)
    except (HTTPException, InvalidValue) as error:
        return problem(error)
    except ClientDisconnect:
        return Response(status_code=400)
    try:
        thread = await Thread.read(client, agent, user, given.thread_id, request.url.path)
        exchange = Exchange(thread, given)
        await exchange.deliver()
    except Exception as error:
        return _failure(error)
    return StreamingResponse(_lines(exchange, guard), 200, _HEADERS, "text/event-stream")


async def _download(
    request: Request, client: Client, agent: Graph[Any] | str, user: User
) -> Response:
    id = check_name(request.query_params.get("threadId"), "threadId")
    try:
        thread = await Thread.read(client, agent, user, id, request.url.path)
        if (file := request.query_params.get("file", "")) in thread.transcript.files:
            response = await attachment(client, file)
            response.headers.update({**_HEADERS, "X-Content-Type-Options": "nosniff"})
            return response
    except Exception as error:
        return _failure(error)
    raise HTTPException(404, "This thread has no such file.")


def _failure(error: Exception) -> Response:
    told = _hidden(error).event
    return problem(HTTPException(503 if told.code == "unavailable" else 500, told.message))


def _lines(exchange: Exchange, guard: Guard) -> AsyncIterator[str]:
    async def follow(send: Send) -> None:
        async with aclosing(exchange.events()) as events:
            async for event in events:
                await send(_ENCODER.encode(event))

    async def feed(send: Send) -> None:
        try:
            await guard(follow(send))
        except Exception as error:
            await send(_ENCODER.encode(_hidden(error).event))

    return kept_alive(feed)


def _hidden(error: Exception) -> ChatError:
    """The cause may name servers, runs and code, so it goes only to the server's own log."""
    if isinstance(error, ChatError):
        return error
    if isinstance(error, Unavailable):
        logger().warning("a chat was cut off", error=str(error))
        return ChatError("unavailable")
    logger().error("a chat's request failed", exc_info=error)
    return ChatError("internal")
