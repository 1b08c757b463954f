"""What the model is told of a call, given how its steps ended. It needs only the log."""

from typing import Any, Final

from plait.agents.loop.acting import answered
from plait.agents.messages import CONFIRMED, Message, ToolCall, result
from plait.agents.results import as_result
from plait.machine.journal import LoggedCall
from plait.protocol.values import clean_text

SKIPPED: Final = (
    "Not run: a new message came first. Read it, and call again if that is still wanted."
)
EXPIRED: Final = "Not run: nobody approved it in time."
WITHDRAWN: Final = "Not run: the tool has been withdrawn."
_UNANSWERED: Final = "The user did not answer in time."
_WROTE_INSTEAD: Final = "The user sent a message, which follows. It may hold the answer."

THINK: Final = ""
"""The key of a round's model step. Those of a call's steps begin with its `tool_key`."""


def tool_key(index: int) -> str:
    return f"-{index + 1}"


def not_run(call: ToolCall, why: str) -> Message:
    return result(call, clean_text(why), is_error=True)


def why_not_approved(asked: LoggedCall) -> str | None:
    if asked.failure:
        return SKIPPED if asked.failure.yielded else EXPIRED
    verdict = asked.result if isinstance(asked.result, dict) else {"approve": asked.result}
    if verdict["approve"] is True:
        return None
    return f"Not run: a person rejected it. {verdict.get('reason', '')}".strip()


def written(logged: LoggedCall) -> Message | None:
    """The result that its step has added to the conversation itself."""
    lists = (new for _, field, new in logged.patch if field in ("messages", "unguarded"))
    own = (m for new in lists for m in new if m.get("tool_call_id") == (logged.item or {})["id"])
    return next(own, None)


def unwritten(call: ToolCall, logged: LoggedCall) -> Message:
    """The result of a call whose step has ended without adding one."""
    asked, failure = logged.call.kind == "wait", logged.failure
    if asked and not failure:
        return result(call, logged.result)
    if asked and failure:
        return result(call, _WROTE_INSTEAD if failure.yielded else _UNANSWERED)
    if failure:
        return not_run(call, SKIPPED if failure.yielded else f"It failed. {failure.error}")
    return confirmed({**call, **(logged.item or {}), "arguments": logged.arguments}, logged.result)


def confirmed(call: Any, value: Any) -> Message:
    """After a person has resolved a doubt, saying that the call had its effect."""
    text, files = as_result("" if value is None else value)
    message = answered(call, f"{CONFIRMED} {text}".strip())
    return result(call, message["content"], files=files)
