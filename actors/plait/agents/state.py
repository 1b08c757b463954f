"""An agent's state."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from plait.agents.messages import Message, ToolCall
from plait.graph.reducers import add, append, merge
from plait.protocol.files import File


class Verdict(BaseModel):
    """An answer to an approval, where true or false does not say enough."""

    model_config = ConfigDict(extra="forbid")

    approve: bool
    reason: str = ""
    arguments: dict[str, Any] | None = None  # run the call with these instead


class WithFiles(BaseModel):
    """A message that has more than text."""

    model_config = ConfigDict(extra="forbid")

    text: str = ""
    files: list[File] = []

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.text or self.files):
            raise ValueError("a message needs text or files")
        return self


# The state of an `agent()`. Subclass it to add fields of your own.
class Conversation(BaseModel):
    # Runs of format 1 hold these fields, which are passed over when such a state is loaded.
    __retired_fields__: ClassVar = ("calls", "mistakes", "next", "verdict", "result", "passages")

    # Input:
    prompt: str | None = None  # it moves into `messages` when the model first sees it
    files: list[File] = []  # they go with the prompt
    messages: Annotated[list[Message], append] = []
    budget: Annotated[float, add] = 0  # what the run may spend beyond the agent's `budget`
    # Output:
    answer: str | None = None  # the model's last answer
    output: Any = None  # the answer as the agent's `output` type
    error: str | None = None  # why a chat's last turn failed
    # Between steps:
    inbox: Annotated[list[Annotated[str, Field(min_length=1)] | WithFiles], append] = []
    unguarded: Annotated[list[Message], append] = []  # results that `before_model` has yet to see
    # The `system` prompt and the `tools`, which calls' records refer to; the `agent` that has been
    # handed the conversation; and a sub-agent's `allowance`.
    setup: Annotated[dict[str, Any], merge] = {}
    spent: float | None = None  # set while the budget is used up
    turns: int = 0  # since the user last spoke
    bad_turns: int = 0  # in a row
    call: ToolCall | None = None  # as the steps of one call see the state
