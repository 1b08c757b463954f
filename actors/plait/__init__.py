"""Plait: a runtime for durable agent graphs.

Its names are listed in `_public.py`. They load on first use, so that commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plait._public import *  # noqa: F403
else:

    def __getattr__(name):
        public = import_module("plait._public")
        if name != "__all__" and name not in getattr(public, "__all__", ()):
            raise AttributeError(f"module 'plait' has no attribute {name!r}")
        return globals().setdefault(name, getattr(public, name))

    def __dir__():
        return __getattr__("__all__")
