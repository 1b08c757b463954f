"""A user's message, in the protocol's form and in the agent's.

An attachment arrives as bytes and goes back as an address. A front end sends its whole history with
each request, so bytes that went back would be sent again for as long as the thread lasts.
"""

import base64
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Final, NamedTuple

from ag_ui import core
from ag_ui.core import DataSource, TextPart, UserMessage

from plait.client import Client
from plait.protocol.errors import InvalidValue
from plait.protocol.files import File, as_file, check_description, files_in
from plait.web.chat.errors import ChatError

_MOST: Final = 20
_PARTS: Final = {"image": core.ImagePart, "audio": core.AudioPart, "video": core.VideoPart}


class Upload(NamedTuple):
    content: bytes
    name: str
    media_type: str


def text_of(message: UserMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    return "\n".join(part.text for part in message.content if isinstance(part, TextPart))


def uploads_in(message: UserMessage) -> list[Upload]:
    parts = () if isinstance(message.content, str) else message.content
    attached = [part for part in parts if not isinstance(part, TextPart)]
    if len(attached) > _MOST:
        raise ChatError("too_many_attachments")
    return [_upload(part.type, part.source, part.metadata) for part in attached]


async def signal_for(client: Client, text: str, uploads: list[Upload]) -> Any:
    """The value for the mailbox, with the uploads saved."""
    files = [await client.save(data, name=name, media_type=kind) for data, name, kind in uploads]
    return {"text": text, "files": [*map(asdict, files)]} if files else text


def files_of(signalled: Any) -> list[File]:
    return [*map(as_file, files_in(signalled))]


def user_message(id: str, signalled: Any, address: Callable[[File], str]) -> UserMessage:
    """Of a signal to the mailbox. What is no message, as an operator may send, shows as empty."""
    match signalled:
        case str(said) | [str(said)] | {"text": str(said)} | [{"text": str(said)}]:
            text = said
        case _:
            text = ""
    attached = [_part(file, address(file)) for file in files_of(signalled)]
    parts = [TextPart(text=text), *attached] if text else attached
    return UserMessage(id=id, content=parts if attached else text)


def _upload(kind: str, source: object, metadata: object) -> Upload:
    """An address is never fetched, since it could name a server that only this one can reach."""
    if not isinstance(source, DataSource):
        raise ChatError("not_inline")
    name = metadata.get("filename") if isinstance(metadata, dict) else None
    try:
        check_description(name or kind, source.mime_type)
        return Upload(base64.b64decode(source.value, validate=True), name or kind, source.mime_type)
    except (InvalidValue, ValueError):
        raise ChatError("bad_attachment") from None


def _part(file: File, address: str) -> Any:
    part = _PARTS.get(file.media_type.partition("/")[0].lower(), core.DocumentPart)
    source = core.UrlSource(value=address, mime_type=file.media_type)
    return part(source=source, metadata={"filename": file.name})
