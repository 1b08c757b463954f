"""Agents from other frameworks, run as they are. No framework loads until it is adopted."""

from plait.adapters.adoption import adopt

__all__ = ["adopt"]
