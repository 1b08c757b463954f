"""Fewer garbage collections while a runtime is open.

Steps under way hold thousands of objects that die within a commit or two. At Python's default
threshold the collector keeps visiting them, which takes a fifth of a busy process's time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

THRESHOLD: Final = 50_000
_DEFAULTS: Final = (700, 2000)  # before Python 3.13, and since


@contextmanager
def patient_collector() -> Iterator[None]:
    """A threshold that the program has chosen, before or meanwhile, is left alone."""
    before = gc.get_threshold()[0]
    if before not in _DEFAULTS:
        yield
        return
    gc.set_threshold(THRESHOLD)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == THRESHOLD:
            gc.set_threshold(before)
