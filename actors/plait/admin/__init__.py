"""What operators do to a log as a whole. Only `Admin` is public."""

from plait.admin.service import Admin

__all__ = ["Admin"]
