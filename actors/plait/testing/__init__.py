"""Tools for testing your own graphs."""

from plait.testing.crash import Report, crashtest
from plait.testing.sandboxes import Sandbox, sandbox

__all__ = ["Report", "Sandbox", "crashtest", "sandbox"]
