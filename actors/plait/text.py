"""Text from bytes, as people really save it. The one place that guesses an encoding."""

import codecs
import contextlib
import re

from plait.protocol.errors import InvalidValue

_MARKS = (  # UTF-32 first: its little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile("[\x01-\x08\x0e-\x19\x1c-\x1f\x7f]")
_PADDING = re.compile(rb"(?<=[^\0])\0++(?=[\r\n]|\Z)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_CP1252 = {byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0xA0)}


def decode_text(data: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252, with every line ending as a line feed."""
    try:
        text = _decode(data)
    except UnicodeDecodeError:
        raise InvalidValue("the data is binary, or damaged text; save it as UTF-8 text") from None
    if "\0" in text or len(_CONTROL.findall(text)) > len(text) // 50 + 1:
        raise InvalidValue("the data is binary, not text; save it as UTF-8 text")
    text = _COLOUR.sub("", text)  # saved terminal output
    # Joined files have marks in the middle, and old Windows tools end a file with Ctrl-Z.
    text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
    # CR CR LF is what Windows makes of CR LF written in text mode.
    return re.sub("\r{1,2}\n|\r", "\n", text)


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if b"\0" in data:
        with contextlib.suppress(UnicodeDecodeError):  # fixed-width exports pad lines with NUL
            unpadded = _PADDING.sub(b"", data).decode()
            if "\0" not in unpadded and not _CONTROL.search(unpadded):
                return unpadded
        # In UTF-16, every space and line break has a zero byte, always on the same side.
        even, odd = data[0::2].count(0), data[1::2].count(0)
        if max(even, odd) > 4 * min(even, odd) and max(even, odd) > len(data) // 100:
            return data.decode("utf-16-le" if odd > even else "utf-16-be")
    try:
        return data.decode()
    except UnicodeDecodeError:  # line by line, since one file may have met several editors
        return "".join(map(_decode_line, data.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.removeprefix(codecs.BOM_UTF8).decode("latin-1").translate(_CP1252)
