"""Builds the manual's site and its API reference. See docs/contributing.md."""
