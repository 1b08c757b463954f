"""What an adapter for one framework provides, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from plait import Context, Replace
from plait.adapters.model_record import ModelRecord
from plait.adapters.options import Step
from plait.adapters.steps import Steps


@dataclass(frozen=True)
class AgentTurn:
    """One input to the agent. It runs as a flow, so it acts only through `steps` and `ctx`."""

    ctx: Context
    input: Any
    context: Any  # what `context=` gave, or None
    chat: bool
    thread: list[Any]  # what the earlier turns of a chat have left
    steps: Steps
    models: ModelRecord
    make_context: Callable[[], Any]  # what a second context shares with the first is not the run's


@dataclass(frozen=True)
class TurnEnd:
    output: Any
    answer: str | None = None  # the last thing that the agent said, as text
    thread: Sequence[Any] | Replace = ()  # plain data, to add for a chat's later turns


class Adapter(Protocol):
    """Making one raises `InvalidGraph` for an agent that cannot be made durable."""

    @property
    def name(self) -> str | None:
        """The agent's own, if it has one."""

    @property
    def steps(self) -> Mapping[str, Step]:
        """Its tools, nodes and models, by name."""

    @property
    def finds_tools(self) -> bool:
        """Whether it has tools whose names are known only as it runs, such as an MCP server's."""

    @property
    def input_type(self) -> Any:
        """An annotation under which pydantic can store the value, and read it back."""

    @property
    def output_type(self) -> Any: ...

    async def run(self, turn: AgentTurn) -> TurnEnd: ...
