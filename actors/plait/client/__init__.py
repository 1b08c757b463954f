"""Starting runs, reading them and answering them. None of it needs a graph's code."""

from plait.client.client import Client
from plait.client.run import Run

__all__ = ["Client", "Run"]
