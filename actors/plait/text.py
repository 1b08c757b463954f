"""Text from bytes, as people really save it. The one place that guesses an encoding."""

import re
from contextlib import suppress
from typing import Final

from plait.protocol.errors import InvalidValue

_WIDE: Final = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_COLOUR: Final = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROL: Final = re.compile(rb"[\x01-\x08\x0e-\x19\x1c-\x1f\x7f]")


def _encoding_of(data: bytes) -> str | None:
    """None if it is not text."""
    # UTF-8 needs no guess, and chardet calls it binary for an escape or for how it begins.
    with suppress(UnicodeDecodeError):
        if b"\0" not in data and len(data.decode()) // 50 + 1 >= len(_CONTROL.findall(data)):
            return "utf-8"
    import chardet  # slow to import

    return chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=["utf-8", "utf-8-sig", *_WIDE, "cp1252"],
        no_match_encoding="cp1252",
    )["encoding"]


def decode_text(data: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252, with every line ending as a line feed."""
    encoding = _encoding_of(data)
    with suppress(UnicodeDecodeError):
        if encoding and "\0" not in (text := data.decode(encoding)):
            text = _COLOUR.sub("", text)  # saved terminal output
            # Joined files have marks in the middle, and old Windows tools end a file with Ctrl-Z.
            text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
            # CR CR LF is what Windows makes of CR LF written in text mode.
            return re.sub("\r{1,2}\n|\r", "\n", text)
    raise InvalidValue("the data is binary, or text in an unknown encoding; save it as UTF-8 text")
