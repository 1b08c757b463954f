"""An error in the user's code, as text for the log: source lines, and no local values."""

import os
import traceback
from typing import Final

from pydantic import ValidationError

from plait.protocol.values import clean_text

_PACKAGE: Final = os.path.dirname(os.path.dirname(__file__)) + os.sep
_HEAD, _TAIL = 4_000, 12_000  # characters that are kept of a longer one


def user_error(error: BaseException) -> BaseException | None:
    """The error itself, or the first of its causes that came from outside Plait."""
    seen: list[BaseException] = []
    found: BaseException | None = error
    while found is not None and found not in seen:
        frames = traceback.walk_tb(found.__traceback__)
        if any(not frame.f_code.co_filename.startswith(_PACKAGE) for frame, _ in frames):
            return found
        seen.append(found)
        found = _cause(found)
    return None


def format_traceback(error: BaseException) -> str | None:
    """It begins at the user's first frame. An error of Plait's own has none."""
    if (raised := user_error(error)) is None:
        return None
    frames = raised.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    try:
        parts = traceback.format_exception(type(raised), raised, frames)
    except Exception:  # an exception's own attributes can raise
        parts = traceback.format_tb(frames)
    text = "".join(clean_text(part) for part in parts)
    return text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]}\n…\n{text[-_TAIL:]}"


def _cause(error: BaseException) -> BaseException | None:
    if isinstance(error, ValidationError):  # it holds what a validator raised
        raised = (each.get("ctx", {}).get("error") for each in error.errors(include_input=False))
        return next((each for each in raised if isinstance(each, BaseException)), None)
    return error.__cause__
