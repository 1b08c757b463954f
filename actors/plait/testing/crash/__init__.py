"""The crash test: kill a real process at every boundary of a run, and see what comes of it."""

from plait.testing.crash.campaign import crashtest
from plait.testing.crash.report import Report

__all__ = ["Report", "crashtest"]
