"""Agents for chat front ends, over the AG-UI protocol. It needs the `serve` extra."""

from plait.extras import require

require("fastapi", "serve")
require("ag_ui", "serve")

from plait.web.chat.routes import chat_router  # noqa: E402
from plait.web.users import User  # noqa: E402

__all__ = ["User", "chat_router"]
