"""All that an end user is told when something goes wrong. It never quotes the run."""

from typing import Final

from ag_ui.core import RunErrorEvent

_MESSAGES: Final = {
    "turn_failed": "Something went wrong, and this could not be answered. Try again.",
    "run_failed": "Something went wrong, and this conversation cannot go on. Start a new one.",
    "ended": "This conversation has ended. Start a new one.",
    "not_accepted": "The message could not be accepted. It may be too large.",
    "empty_message": "The message is empty. Send some text.",
    "not_delivered": "The message came too late for this answer. Send it again.",
    "too_many_messages": "Too many messages are waiting for an answer. Send this one later.",
    "no_attachments": "This agent takes no attachments. Send the text alone.",
    "too_many_attachments": "The message has too many attachments. Send them in several.",
    "not_inline": "An attachment must be sent as its bytes, and not as an address or an id.",
    "bad_attachment": "An attachment needs base64 data, a media type and at most a short name.",
    "cannot_edit": "A message that was sent cannot be changed. Send a new one.",
    "interrupt_open": "A question is waiting for your answer. Answer it first.",
    "interrupt_closed": "That question is not open to you. It may have been answered, or expired.",
    "invalid_answer": "That is not an answer to this question. It has to fit responseSchema.",
    "signed_out": "You have been signed out. Sign in, and send the same request again.",
    "unavailable": "The service is away for a moment. Send the same request again.",
    "internal": "Something went wrong. Try again later.",
}


class ChatError(Exception):
    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.event = RunErrorEvent(code=code, message=_MESSAGES[code])
