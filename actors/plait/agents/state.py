"""An agent's state."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from plait.agents.messages import Message, ToolCall
from plait.graph.reducers import add, append, local
from plait.graph.retriever import Passage


class Verdict(BaseModel):
    """An answer to an approval, where true or false does not say enough."""

    model_config = ConfigDict(extra="forbid")

    approve: bool
    reason: str = ""
    arguments: dict[str, Any] | None = None  # approve these instead


class Conversation(BaseModel):
    # Input:
    prompt: str | None = None  # it moves into `messages` when the model first sees it
    messages: Annotated[list[Message], append] = []
    budget: Annotated[float, add] = 0  # beyond the agent's own
    # Output:
    answer: str | None = None
    output: Any = None
    # Between steps:
    inbox: Annotated[list[Annotated[str, Field(min_length=1)]], append] = []
    setup: dict[str, Any] = {}  # the system prompt and the tools, which calls' records refer to
    calls: list[ToolCall] = []
    spent: float | None = None  # set while the budget is used up
    turns: int = 0  # since the user last spoke
    bad_turns: int = 0  # in a row
    mistakes: Annotated[int, add] = 0  # in the last turn
    # Within the strand of one call:
    call: Annotated[ToolCall | None, local] = None
    next: Annotated[str, local] = ""
    verdict: Annotated[bool | Verdict | None, local] = None
    result: Annotated[str | None, local] = None  # from the person who resolves a doubt
    passages: Annotated[list[Passage], local] = []
