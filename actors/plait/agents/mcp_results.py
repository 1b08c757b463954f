"""What an MCP server returns, as text and files."""

import base64
import json
import mimetypes
import re
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Final
from urllib.parse import unquote

from plait.agents.results import TextWithFiles, as_text
from plait.graph.context import Context
from plait.protocol.errors import InvalidGraph, InvalidValue, Unavailable
from plait.protocol.files import File

_TEXT: Final = re.compile(r"text/|application/(.*\+)?(json|xml)")


def result_text(result: Any) -> str:
    """It only names the blocks that are not text."""
    return _joined(result, [_block(each) for each in result.content])


async def read_result(result: Any, ctx: Context) -> str:
    """Images, audio and other bytes are saved, and `as_result` finds their files."""
    parts, files = [], []
    for block in result.content:
        parts.append(_block(block))
        # The tool has acted, so a block that cannot be saved must not put the call in doubt.
        try:
            if file := await _saved(block, ctx):
                files.append(file)
                parts[-1] += f" {as_text(asdict(file))}"
        except (ValueError, InvalidValue, Unavailable) as error:
            parts[-1] += f" It was not saved: {error}"
        except InvalidGraph:  # a context of one's own making has nowhere to save it
            pass
    if not files:
        return _joined(result, parts)
    text = TextWithFiles(_joined(result, parts))
    text.files = files
    return text


async def _saved(block: Any, ctx: Context) -> File | None:
    inner = getattr(block, "resource", block)
    data = getattr(inner, "data", None) or getattr(inner, "blob", None)
    if not data or _text_in(inner) is not None:
        return None
    media_type = inner.mime_type or None
    name = unquote(str(getattr(inner, "uri", "")).partition("?")[0].rpartition("/")[2])[-255:]
    name = name or block.type + (mimetypes.guess_extension(media_type or "") or "")
    file: File = await ctx.save(base64.b64decode(data), name=name, media_type=media_type)
    return file


def _joined(result: Any, parts: list[str]) -> str:
    data, texts = result.structured_content, [b.text for b in result.content if b.type == "text"]
    if data is not None and not _repeats(data, texts):
        parts = [*parts, json.dumps(data, ensure_ascii=False)]
    return "\n".join(parts)


def _repeats(data: Any, texts: list[str]) -> bool:
    """Most servers send the data as text too. SDKs wrap a bare value, and split up a list."""

    def says(text: str, value: Any) -> bool:
        with suppress(ValueError, RecursionError):
            return bool(text == value or json.loads(text) == value)
        return False

    inner = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    if isinstance(inner, list) and len(inner) == len(texts) > 0 and all(map(says, texts, inner)):
        return True
    return any(says(text, data) or says(text, inner) for text in texts)


def _text_in(inner: Any) -> str | None:
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    if hasattr(inner, "blob") and _TEXT.match(inner.mime_type or ""):
        with suppress(ValueError):
            return base64.b64decode(inner.blob).decode()
    return None


def _block(block: Any) -> str:
    inner = getattr(block, "resource", block)
    if (text := _text_in(inner)) is not None:
        return text
    what = getattr(inner, "uri", None) or getattr(inner, "mime_type", None) or ""
    about = (getattr(inner, each, None) for each in ("name", "title", "description"))
    return " ".join([f"[{block.type}: {what}]", *filter(None, about)])
