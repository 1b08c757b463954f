"""The actors: the router, a worker for each kind of node, and the sweeper."""

from typing import Final

ROLES: Final = ("router", "model", "tool", "wait", "retrieve", "compute")
