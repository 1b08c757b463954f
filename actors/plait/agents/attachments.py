"""The files of a conversation, on their way to a model.

A file that the user sent is shown, or the call fails. A tool has already acted when it returns one,
so a file of a tool's that cannot be shown is left out, and the model is told.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Final

from plait.agents.messages import Message
from plait.agents.results import MAX_RESULT
from plait.graph.context import Context
from plait.graph.outcomes import Fail
from plait.protocol.errors import InvalidValue
from plait.protocol.files import File
from plait.protocol.values import amount

MAX_SHOWN: Final = 32 << 20  # bytes in one request, all of which are held in memory
_TEXT: Final = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml)")
_ABOUT_FILES: Final = re.compile(r"image|pdf|audio|file|modal|vision|content|too.large", re.I)


def type_of(file: File) -> str:
    """Its media type, without parameters, and without two mistakes that senders often make."""
    said = file.media_type.partition(";")[0].strip().lower()
    if said == "application/vnd.ms-excel" and file.name.lower().endswith(".csv"):
        return "text/csv"  # from a browser on Windows
    return "image/jpeg" if said == "image/jpg" else said


def is_text(file: File) -> bool:
    return bool(_TEXT.fullmatch(type_of(file)))


def showable(messages: list[Message], model: str, takes: Callable[[File], bool]) -> list[Message]:
    """With only the files that this model can be shown. None has been read yet."""
    room, returned = MAX_SHOWN, list[File]()
    for message in messages:
        for file in message.get("files", ()):
            if message["role"] == "tool":
                returned.append(file)
            elif message["role"] != "user":
                raise Fail("only a user's message or a tool's result can have files")
            elif not takes(file):
                raise Fail(
                    f"{model} cannot take the file {file.name!r:.80}, which is {type_of(file)}. "
                    "Convert it, or use a model that takes that type."
                )
            elif (room := room - file.size) < 0:
                raise Fail(
                    f"with {file.name!r:.80}, the files for {model} are over the limit of "
                    f"{amount(MAX_SHOWN)} for one request. Send fewer, or smaller ones."
                )
    shown = set()
    for file in reversed(returned):  # the latest matter most
        if takes(file) and file.size <= min(room, MAX_RESULT if is_text(file) else room):
            room -= file.size
            shown.add(file)
    return [_with_only(shown, message) for message in messages] if returned else messages


def without_returned_files(messages: list[Message], refusal: Fail) -> list[Message] | None:
    """None unless a tool's file may be what the model's server has refused."""
    fewer = [_with_only((), message) for message in messages]
    return fewer if fewer != messages and _ABOUT_FILES.search(str(refusal)) else None


async def contents_of(messages: Sequence[Message], ctx: Context) -> dict[str, bytes] | None:
    files = {file.id: file for message in messages for file in message.get("files", ())}
    try:
        return {id: await ctx.read(file) for id, file in files.items()} or None
    except InvalidValue as error:  # which another attempt would meet too
        raise Fail(str(error)) from None


def _with_only(shown: Collection[File], message: Message) -> Message:
    if message["role"] != "tool" or not message.get("files"):
        return message
    fewer = message.copy()
    for file in fewer.pop("files"):
        if file in shown:
            fewer.setdefault("files", []).append(file)
        else:
            fewer["content"] += f"\n[The file {file.name!r} is saved, but cannot be shown to you.]"
    return fewer
