"""The broker carries work between roles: in this process, or through RabbitMQ."""

from plait.dispatch.brokers.base import Broker, Delivery, Reports, Subscription
from plait.dispatch.brokers.memory import MemoryBroker
from plait.protocol.errors import InvalidSetting
from plait.urls import redact

__all__ = ["Broker", "Delivery", "MemoryBroker", "Subscription", "make_broker"]


def make_broker(url: str | None, namespace: str, reports: Reports | None = None) -> Broker:
    """The broker that a URL names, not yet opened."""
    if not url or url == "memory://":
        return MemoryBroker()
    if url.startswith(("amqp://", "amqps://")):
        from plait.dispatch.brokers.rabbitmq import RabbitBroker  # aio-pika is slow to import

        return RabbitBroker(url, namespace, reports)
    raise InvalidSetting(
        f"{redact(url)!r} is not a broker URL. Use amqp://user:password@host:5672/vhost "
        "(amqps:// for TLS), or memory:// to stay in this process."
    )
