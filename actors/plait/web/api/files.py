"""Upload and download. A file's name and type are only what its sender said."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Final
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from plait.client import Client
from plait.client.session import session_of
from plait.protocol.errors import FileTooLarge, UnknownFile
from plait.protocol.files import File
from plait.web.access import Connected, Reader, require

UPLOAD: Final = ("POST", "/api/v1/files")
_PATIENCE: Final = 30  # seconds, for each piece
_CLOSE: Final = {"Connection": "close"}
# What curl sends unless it is told a type, and what a client made from the OpenAPI document does.
_UNSAID: Final = ("", "application/x-www-form-urlencoded", "application/octet-stream")
# No browser runs these as a page, not even from a blob that a front end has made of the reply.
_INERT: Final = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_BYTES: Final = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_SCOPES: Final = frozenset({"start", "answer", "operate"})  # whoever can put a value in a run
_UPLOADED: Final = {
    "security": [{"token": [scope]} for scope in sorted(_SCOPES)],
    "requestBody": {"content": _BYTES},
}
_DOWNLOADED: Final[dict[int | str, dict[str, Any]]] = {
    200: {"content": {**_BYTES, **{each: {} for each in _INERT}}}
}

router = APIRouter()


@router.post("/files", openapi_extra=_UPLOADED)
async def upload(
    request: Request, client: Connected, name: Annotated[str, Query(max_length=255)] = "file"
) -> File:
    """Save the body as a file. It takes the scope `start`, `answer` or `operate`."""
    if _SCOPES.isdisjoint(request.state.token.scopes):
        require(request.state.token, "start")
    said = request.headers.get("content-type", "")
    if said.lower().startswith("multipart/form-data"):
        raise HTTPException(415, "Send the file's own bytes as the body, and not a form.", _CLOSE)
    try:
        session_of(client).connection.files.check_size(
            int(request.headers.get("content-length", 0))
        )
        media_type = None if said in _UNSAID else said
        return await client.save(_body(request), name=name, media_type=media_type)
    except FileTooLarge as error:
        raise HTTPException(413, str(error), _CLOSE) from None


@router.get("/files/{file}", response_class=StreamingResponse, responses=_DOWNLOADED)
async def download(_: Reader, client: Connected, file: str) -> StreamingResponse:
    """A file's bytes, by its id, as an attachment. If they are damaged, the reply breaks off."""
    return await attachment(client, file)


async def attachment(client: Client, file: str) -> StreamingResponse:
    files = session_of(client).connection.files
    try:
        found = (await files.find(file)).saved.file
        chunks = files.stream(found)
        first = await anext(chunks, b"")  # while an error can still be told
    except UnknownFile as error:
        raise HTTPException(404, str(error)) from None
    headers = {
        "Content-Length": str(found.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(found.name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    media_type = found.media_type if found.media_type in _INERT else "application/octet-stream"
    return StreamingResponse(_resumed(first, chunks), headers=headers, media_type=media_type)


async def _body(request: Request) -> AsyncGenerator[bytes, None]:
    pieces = request.stream()
    try:
        while piece := await asyncio.wait_for(anext(pieces, b""), _PATIENCE):
            yield piece
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The file stopped arriving. Send it again.", _CLOSE) from None


async def _resumed(first: bytes, rest: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    async with aclosing(rest):
        yield first
        async for chunk in rest:
            yield chunk
