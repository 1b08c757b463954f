"""The broker on RabbitMQ 3.10 or newer."""

from plait.dispatch.brokers.rabbitmq.broker import RabbitBroker

__all__ = ["RabbitBroker"]
