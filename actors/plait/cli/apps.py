"""What APP names on the command line."""

import logging

import structlog

from plait import apps, diagnostics


def load_app(spec: str) -> apps.LoadedApp:
    """Its own structlog lines then go to standard error too, and cannot spoil `--json`."""
    if not structlog.is_configured():
        diagnostics.configure(logging.WARNING)
    return apps.load_app(spec)
