"""What the wire formats share about files."""

import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Final, NamedTuple

from plait.agents.attachments import is_text, type_of
from plait.agents.base import Request
from plait.agents.messages import Message
from plait.protocol.errors import InvalidValue
from plait.protocol.files import File
from plait.text import decode_text

IMAGES: Final = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF: Final = "application/pdf"
AUDIO: Final = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
OFFICE: Final = frozenset(
    f"application/vnd.openxmlformats-officedocument.{kind}"
    for kind in ("wordprocessingml.document", "presentationml.presentation", "spreadsheetml.sheet")
)


class Encoded(NamedTuple):
    name: str
    type: str
    data: str  # in base64

    @property
    def url(self) -> str:
        return f"data:{self.type};base64,{self.data}"


def encoded_files(message: Message, request: Request) -> Iterator[Encoded]:
    for file in message.get("files", ()):
        yield Encoded(file.name, type_of(file), b64encode(_content(file, request)).decode())


def with_files_in_words(message: Message, request: Request) -> Message:
    """Each file is named, so that the model can hand it to a tool. One of text is given as text."""
    if not message.get("files"):
        return message
    worded = message.copy()
    parts = [message["content"]] if message["content"].strip() else []
    for file in worded.pop("files"):
        if file.id not in message["content"]:
            parts.append(f"Attached file: {json.dumps(asdict(file), ensure_ascii=False)}")
        if is_text(file):
            parts.append(f"The text of {file.name!r}:\n{_decoded(file, _content(file, request))}")
        else:
            worded.setdefault("files", []).append(file)
    worded["content"] = "\n\n".join(parts)
    return worded


def _content(file: File, request: Request) -> bytes:
    return (request.contents or {})[file.id]


def _decoded(file: File, content: bytes) -> str:
    charset = file.media_type.lower().partition("charset=")[2].partition(";")[0].strip('" ')
    with suppress(LookupError, ValueError):  # none is stated, or it is not the file's
        return content.decode(charset)
    with suppress(InvalidValue):
        return decode_text(content)
    return content.decode(errors="replace")
