"""A process's connection to the log and the broker, which its clients and roles share."""

from plait.wire.settings import Settings
from plait.wire.wire import Wire

__all__ = ["Settings", "Wire"]
