"""What it means when RabbitMQ answers, and says no."""

from traceback import walk_tb

from aiormq.exceptions import ChannelAccessRefused, ChannelPreconditionFailed, DeliveryError
from pamqp.commands import Connection

from plait.dispatch.brokers.base import BrokerRefused, TooManyQueues

_RIGHTS = (
    "Let the user configure, write and read `^plait\\.`, and also write to `amq.default`: "
    "rabbitmqctl set_permissions -p VHOST USER '^plait\\.' '^(plait\\.|amq\\.default$)' '^plait\\.'"
)


def closing_words(error: BaseException) -> str:
    """Why the server ended a handshake. aiormq drops that, and its error's stack alone has it."""
    values = (each for frame, _ in walk_tb(error.__traceback__) for each in frame.f_locals.values())
    return next((each.reply_text or "" for each in values if type(each) is Connection.Close), "")


def read_limit(words: str, server: str) -> BrokerRefused | None:
    if "connection limit" not in words:
        return None
    if "node connection limit" in words:
        whose, setting = "node", "connection_max"
    else:
        whose = "user" if "user connection limit" in words else "virtual host"
        setting = "max-connections"
    what = f"a connection, being at the {whose}'s limit"
    return BrokerRefused(
        f"{server} refuses {what}: {words}. Raise the {whose}'s {setting}: a worker holds two "
        "connections, and a rolling deploy runs old and new workers together.",
        f"the broker refuses {what}",
    )


def read_refusal(error: BaseException, server: str) -> BrokerRefused | None:
    words, refusal = str(error), BrokerRefused
    if isinstance(error, ChannelAccessRefused):
        what = "a publish" if "exchange" in words else "access to a queue"
        what, remedy = f"{what}, for lack of permission", _RIGHTS
    elif isinstance(error, ChannelPreconditionFailed) and "queue limit" in words:
        what, refusal = "a new queue, being at its limit", TooManyQueues
        remedy = "Raise the virtual host's max-queues, or stop the workers of retired versions."
    elif isinstance(error, ChannelPreconditionFailed) and "inequivalent arg" in words:
        what = "a queue that exists with other settings"
        remedy = "Delete that queue: Plait declares it anew, and refills it from the log."
    elif isinstance(error, DeliveryError):  # its text would quote the message
        what, words = "a message", "the queue did not take it"
        remedy = "Check that the queue has a quorum, and that no policy limits its length."
    else:
        return None
    return refusal(f"{server} refuses {what}: {words}. {remedy}", f"the broker refuses {what}")
