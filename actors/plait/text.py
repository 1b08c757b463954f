"""Text from bytes, as people really save it. The one place that guesses an encoding."""

import re
from contextlib import suppress
from typing import Final

from plait.protocol.errors import InvalidValue

_WIDE: Final = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_COLOUR: Final = re.compile(r"\x1b\[[0-9;]*[mK]")


def encoding_of(data: bytes, narrow: str = "utf-8") -> str | None:
    """One of Unicode's, or else `narrow`; None if it is not text. It may end within a character."""
    import chardet  # slow to import, and most commands read no file

    return chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=["utf-8", "utf-8-sig", *_WIDE, narrow],
        no_match_encoding=narrow,
    )["encoding"]


def decode_text(data: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252, with every line ending as a line feed."""
    encoding = encoding_of(data, "cp1252")
    with suppress(UnicodeDecodeError):
        if encoding and "\0" not in (text := data.decode(encoding)):
            text = _COLOUR.sub("", text)  # saved terminal output
            # Joined files have marks in the middle, and old Windows tools end a file with Ctrl-Z.
            text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
            # CR CR LF is what Windows makes of CR LF written in text mode.
            return re.sub("\r{1,2}\n|\r", "\n", text)
    raise InvalidValue("the data is binary, or text in an unknown encoding; save it as UTF-8 text")
