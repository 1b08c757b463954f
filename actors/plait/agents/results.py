"""What a tool returns, as text for the model. An effect must not fall in doubt over a format."""

import dataclasses
import inspect
import json
import re
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, Final

from pydantic import BaseModel
from pydantic_core import to_json

from plait.protocol.errors import InvalidValue
from plait.protocol.files import PREFIX, File, as_file
from plait.protocol.values import MAX_DEPTH, clean_text

MAX_RESULT: Final = 200_000  # characters
_CUT: Final = f"\n[The result is cut here: it is longer than {MAX_RESULT:,} characters.]"
_STOPPED: Final = f"<stopped after {MAX_RESULT:,} items, so the tool may not have finished>"
_FILE: Final = re.compile(r'\{"id":"' + PREFIX)  # within a JSON string, its quotes are escaped


class TextWithFiles(str):
    """For what has always given text, and now may have files too."""

    files: list[File]


def drain(value: Any) -> Any:
    """List what an iterator yields and returns. It may have no end, so there is a limit."""
    if not isinstance(value, Iterator):
        return value
    items: list[Any] = []
    while len(items) <= MAX_RESULT:
        try:
            items.append(next(value))
        except StopIteration as end:
            return items if end.value is None else [*items, end.value]
    return [_STOPPED, *items]  # first, since the end is cut


async def drain_async(value: Any) -> Any:
    while inspect.isawaitable(value):
        value = await value
    if not isinstance(value, AsyncIterator):
        return value
    items: list[Any] = []
    async for item in value:
        items.append(item)
        if len(items) > MAX_RESULT:
            return [_STOPPED, *items]
    return items


def as_result(value: Any) -> tuple[str, list[File]]:
    """Its text, and the files that stand in it at any depth. Text that mentions one has none."""
    text = as_text(value)
    if isinstance(value, str | bytes):
        return text, value.files if isinstance(value, TextWithFiles) else []
    files = []
    for found in _FILE.finditer(text):  # the text, since an iterator can be walked only once
        with suppress(ValueError, InvalidValue):  # it is cut, or only looks like one
            files.append(as_file(json.JSONDecoder().raw_decode(text, found.start())[0]))
    return text, list(dict.fromkeys(files))


def as_text(value: Any) -> str:
    if isinstance(value, bytes):
        try:
            value.decode()
        except UnicodeDecodeError:
            value = repr(value)
    if not isinstance(value, str):
        pieces, size = [], 0
        for piece in _json(value, ()):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_RESULT:
                break
        value = "".join(pieces)
    text = clean_text(value, MAX_RESULT + 1)
    return text if len(text) <= MAX_RESULT else text[: MAX_RESULT - len(_CUT)] + _CUT


def _json(value: Any, within: tuple[int, ...]) -> Iterator[str]:
    """Piece by piece, so that one odd part does not spoil the rest."""
    if id(value) in within or len(within) > MAX_DEPTH:
        yield _quoted("<left out: it holds itself, or is nested too deeply>")
        return
    within, value = (*within, id(value)), drain(value)
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__pydantic_fields__"):
        value = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            yield f"{',' if number else ''}{_key(key)}:"
            yield from _json(item, within)
        yield "}"
    elif isinstance(value, list | tuple | set | frozenset):
        yield "["
        for number, item in enumerate(value):
            yield "," if number else ""
            yield from _json(item, within)
        yield "]"
    else:
        try:
            text = to_json(value, fallback=_plain if isinstance(value, BaseModel) else None)
        except Exception:
            plain = _plain(value)
            yield from [_quoted(plain)] if isinstance(plain, str) else _json(plain, within)
        else:
            yield text.decode()


def _key(key: Any) -> str:
    try:
        return to_json({key: 0}, fallback=_plain).decode()[1:-3]
    except Exception:
        return _quoted(str(_plain(key)))


def _quoted(text: str) -> str:
    return to_json(text.encode(errors="backslashreplace").decode()).decode()


def _plain(value: Any) -> Any:
    """The data in an object that JSON does not know, or else words for it."""
    if inspect.iscoroutine(value) or inspect.isasyncgen(value):
        return f"<{value.__name__} did not run: the tool never awaited it>"
    for convert in (_data, _shown):
        with suppress(Exception):
            if (plain := convert(value)) is not NotImplemented:
                return plain
    return f"<a {type(value).__name__} that cannot be shown>"


def _data(value: Any) -> Any:
    """Arrays and tables are known by their methods, so that no library need be imported."""
    kind = type(value)
    if isinstance(value, str):
        return value
    if isinstance(value, BaseModel):
        return value.model_dump()
    if hasattr(kind, "iloc"):  # pandas
        if hasattr(kind, "columns"):  # row by row, so that a cut leaves whole rows
            columns = [value.index.name or "index", *value.columns]
            return {"columns": columns, "rows": list(value.itertuples(name=None))}
        return list(value.items())
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        value = value.astype(str)  # or NumPy's times would become bare numbers
    for method in ("tolist", "to_dicts", "to_pylist", "to_list"):
        if hasattr(kind, method):
            return getattr(value, method)()
    return NotImplemented


def _shown(value: Any) -> Any:
    """Never its attributes, which may hold a client's keys."""
    text = ""
    with suppress(Exception):
        text = repr(value)
    if text and "..." not in text and "…" not in text and " at 0x" not in text:
        return text
    if isinstance(value, Collection) and not isinstance(value, bytes | bytearray):
        return dict(value) if isinstance(value, Mapping) else list(value)
    return str(value)
