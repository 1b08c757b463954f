"""`File`: the value that stands for bytes which are kept elsewhere, and how to find one in data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Final, TypeGuard

from plait.protocol.errors import InvalidValue
from plait.protocol.values import Plain, brief

PREFIX: Final = "plait-file-"
ID: Final = re.compile(PREFIX + "[0-9a-f]{32}")
MAX_TEXT: Final = 255
_PACKED_ID: Final = re.compile(ID.pattern.encode())
_DIGEST: Final = re.compile("[0-9a-f]{64}")
_TOKEN: Final = "[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*"
_MEDIA_TYPE: Final = re.compile(f"{_TOKEN}/{_TOKEN}( *;[ -~]*)?")


def _matching(pattern: re.Pattern[str]) -> Any:
    """A field whose JSON Schema says so, for the clients that lack a graph's code."""
    return field(metadata={"pattern": f"^{pattern.pattern}$", "max_length": MAX_TEXT})


@dataclass(frozen=True, slots=True, kw_only=True)
class File:
    """A saved file. Only Plait makes one, when the bytes are saved or uploaded."""

    id: str = _matching(ID)  # random, so that to know the content is not to have the file
    name: str = field(metadata={"min_length": 1, "max_length": MAX_TEXT})
    media_type: str = _matching(_MEDIA_TYPE)
    size: int = field(metadata={"ge": 0})
    sha256: str = _matching(_DIGEST)

    def __post_init__(self) -> None:
        check_id(self.id)
        check_description(self.name, self.media_type)
        if type(self.size) is not int or self.size < 0 or not _fits(_DIGEST, self.sha256):
            raise InvalidValue("This file's size or digest is malformed. Pass it on as it came.")


FileRef = File | Mapping[str, Any] | str
"""A file, its plain form, or its id."""

_FIELDS: Final = frozenset(each.name for each in fields(File))


def is_file(value: object) -> TypeGuard[dict[str, Any]]:
    """Whether this is a file's plain form, which `dataclasses.asdict` gives."""
    return isinstance(value, dict) and value.keys() >= _FIELDS and _fits(ID, value["id"])


def is_file_schema(schema: Mapping[str, Any] | bool) -> bool:
    return not isinstance(schema, bool) and _FIELDS.issubset(schema.get("properties") or ())


def as_file(value: object) -> File:
    """From a file or its plain form."""
    if isinstance(value, File):
        return value
    if not is_file(value):
        raise InvalidValue(f"Expected a file, as `save` returns it; got {brief(value)}.")
    return File(**{name: value[name] for name in _FIELDS})


def files_in(value: Plain) -> Iterator[dict[str, Any]]:
    """The plain forms of files, at any depth."""
    if is_file(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from files_in(item)


def ids_in(payload: bytes) -> set[str]:
    """Also those within text, such as a tool's JSON. The payload need not be decoded for it."""
    return {id.decode() for id in _PACKED_ID.findall(payload)}


def without_ids(value: Plain) -> Plain:
    """A copy in which two savings of the same file are alike."""
    if is_file(value):  # an id by itself has no digest to tell two files apart
        return {**value, "id": PREFIX}
    if isinstance(value, dict):
        return {key: without_ids(item) for key, item in value.items()}
    return [*map(without_ids, value)] if isinstance(value, list) else value


def check_id(id: object) -> None:
    if not _fits(ID, id):
        raise InvalidValue(f"{brief(id)} is not a file's id. Save the file first, to get one.")


def check_description(name: object, media_type: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_TEXT and _is_unicode(name)):
        raise InvalidValue(
            f"A file's name must be text of 1 to {MAX_TEXT} characters; got {brief(name)}."
        )
    if not _fits(_MEDIA_TYPE, media_type):
        raise InvalidValue(f"A media type looks like 'image/png'; got {brief(media_type)}.")


def _fits(pattern: re.Pattern[str], text: object) -> bool:
    return isinstance(text, str) and len(text) <= MAX_TEXT and bool(pattern.fullmatch(text))


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
