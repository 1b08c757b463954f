"""What a person is told after deciding."""

from dataclasses import dataclass, field
from typing import Final, Literal

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from plait.audit.wording import printable
from plait.web.console.rendering import done, render

State = Literal[
    "open",  # and the log has nothing from this form
    "held",  # likewise, and its run has stopped
    "checking",  # the graph's code has yet to accept what was sent
    "refused",  # what this form sent
    "taken",  # likewise
    "closed",  # by something else, or not to the end that the person meant
]
_CODES: Final = {"taken": 200, "checking": 200, "refused": 422}


@dataclass(frozen=True)
class Outcome:
    state: State
    message: str = ""
    problem: str = ""  # as the validator put it
    errors: dict[str, str] = field(default_factory=dict)  # by the field's name


def wants_json(request: Request) -> bool:
    return request.headers.get("accept") == "application/json"


def as_json(outcome: Outcome, code: int = 200) -> Response:
    errors = {name: printable(text) for name, text in outcome.errors.items()}
    said = {"state": outcome.state, "message": printable(outcome.message), "errors": errors}
    return JSONResponse(said, code)


def reply(request: Request, outcome: Outcome, then: str | None = None, **again: object) -> Response:
    """Without the script, a refused form is shown again: `again` is for `deciding.card`."""
    code = _CODES.get(outcome.state, 409)
    if wants_json(request):
        return as_json(outcome, code)
    if outcome.state == "taken":
        return done(request, outcome.message, then)
    if outcome.state == "refused" and again.get("card"):
        return render(request, "again", code, refusal=outcome, **again)
    title = "Not yet certain" if outcome.state == "checking" else "That did not go through"
    return render(request, "notice", code, title=title, message=outcome.message)
