"""What APP names on the command line."""

from plait.graph.apps import LoadedApp, load_app

__all__ = ["LoadedApp", "load_app"]
