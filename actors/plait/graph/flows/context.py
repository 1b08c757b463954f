"""The context that a flow is given."""

from typing import Any, Final

from plait.graph.context import Context
from plait.graph.flows.bodies import RUNNING
from plait.protocol.errors import InvalidGraph

_PRIVATE: Final = ("_facts", "_emit", "_db", "_files", "_reporter", "_requests")
_OF_A_STEP: Final = frozenset({"step", "attempt", "usage", "log", "cancelled", *_PRIVATE})


class FlowContext(Context):
    """A closure that is run as a call has its flow's `ctx`, which then stands for its own.

    Otherwise all such calls would share one `ctx.key`, and a bank would take them for repeats.
    """

    def __getattribute__(self, name: str) -> Any:
        if name in _OF_A_STEP and (own := RUNNING.get()):
            return getattr(own, name)
        return super().__getattribute__(name)


def refuse_chunk(chunk: Any) -> None:
    raise InvalidGraph(
        "A flow's own code may run again, so it cannot emit, or ask a model. "
        "Move that into a function, and await ctx.call(function)."
    )
