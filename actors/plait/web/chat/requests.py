"""Reading a front end's request. It is untrusted, and little of it is taken."""

from itertools import takewhile
from typing import Final

from ag_ui.core import RunAgentInput, UserMessage
from fastapi import HTTPException, Request
from pydantic import ValidationError

from plait.protocol.errors import InvalidValue
from plait.protocol.names import check_name
from plait.web.limits import check_json, read_body

_MAX_BODY: Final = 32 << 20
_MAX_RESUME: Final = 100
_NOT_TAKEN: Final = {
    "tools": "The agent's tools are declared on the server.",
    "context": "Only the server tells the agent things. Put it in the user's message.",
    "state": "The agent's state is kept on the server.",
    "parent_run_id": "A thread cannot branch. Start a new one.",
}


async def read_input(request: Request) -> RunAgentInput:
    # Another site's form cannot send this type, so it cannot use a sign-in that is a cookie.
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "Send the request with `Content-Type: application/json`.")
    check_json(body := await read_body(request, _MAX_BODY))
    try:
        given = RunAgentInput.model_validate_json(body)
    except ValidationError as error:
        flaw = error.errors()[0]
        where = ".".join(map(str, flaw["loc"])) or "body"
        raise InvalidValue(f"Not a RunAgentInput. {where:.100}: {flaw['msg']:.200}.") from None
    _check(given)
    return given


def last_said(given: RunAgentInput) -> list[UserMessage]:
    """The user's messages at the end of the history. Only these can be new."""
    last = takewhile(lambda each: isinstance(each, UserMessage), reversed(given.messages))
    return [each for each in last if isinstance(each, UserMessage)][::-1]


def wants_to_wait(given: RunAgentInput) -> bool:
    return isinstance(given.forwarded_props, dict) and given.forwarded_props.get("wait") is True


def _check(given: RunAgentInput) -> None:
    check_name(given.thread_id, "threadId")
    check_name(given.run_id, "runId")
    for name, remedy in _NOT_TAKEN.items():
        if getattr(given, name):
            raise InvalidValue(
                f"Leave {RunAgentInput.model_fields[name].alias or name} empty. {remedy}"
            )
    if any(each.role in ("system", "developer") for each in given.messages):
        raise InvalidValue("Send no system or developer message. The server instructs the agent.")
    if len(given.resume or ()) > _MAX_RESUME:
        raise InvalidValue(f"resume may have at most {_MAX_RESUME} entries.")
    if len({each.interrupt_id for each in given.resume or ()}) < len(given.resume or ()):
        raise InvalidValue("resume answers one interrupt twice. Give each one answer.")
    said = last_said(given)
    if len({check_name(each.id, "A message's id") for each in said}) < len(said):
        raise InvalidValue("Two messages have the same id. Give each its own.")
