"""Tools whose work is someone else's: a sub-agent's, another agent's, or the user's."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar, Final, NoReturn

from plait.agents.tools import Tool
from plait.graph.graph import Graph
from plait.protocol.errors import InvalidGraph


def _no_function(*_: Any, **__: Any) -> NoReturn:
    raise InvalidGraph("Only an agent's model can call this tool. Put it in the agent's tools=.")


def _takes_text(name: str, description: str) -> dict[str, Any]:
    text = {"type": "string", "minLength": 1, "description": description}
    schema = {"type": "object", "properties": {name: text}, "required": [name]}
    return schema | {"additionalProperties": False}


@dataclass(eq=False)
class Delegate(Tool):
    options: ClassVar[tuple[str, ...]] = ()  # those of a tool's that it can honour

    def __post_init__(self) -> None:
        if others := sorted(self.policy.keys() - self.options):
            raise InvalidGraph(
                f"{self.name!r} runs no function of its own, so it cannot take {others[0]}=. "
                f"It takes: {', '.join(self.options)}."
            )
        super().__post_init__()

    def reconcile(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidGraph(f"{self.name!r} has no effect of its own, so it needs no reconcile.")


@dataclass(eq=False, kw_only=True)
class SubAgent(Delegate):
    options = ("approval", "when_failed")
    graph: Graph[Any]


@dataclass(eq=False, kw_only=True)
class Handoff(Delegate):
    agent: str
    graph: Graph[Any] | None  # None if it was given by name


class Question(Delegate):
    options = ("timeout",)


def sub_agent(graph: Graph[Any], name: str, description: str, policy: Any) -> SubAgent:
    parameters = _takes_text("prompt", "The task, with all that the agent needs to know of it.")
    return SubAgent(name, description, parameters, _no_function, policy, graph=graph)


def handoff(to: Graph[Any] | str) -> Handoff:
    name, graph = (to, None) if isinstance(to, str) else (to.name, to)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,52}", name):
        raise InvalidGraph(
            f"A model cannot hand off to an agent named {name!r:.80}. "
            "Name it with up to 52 letters, digits, _ and -."
        )
    about = f"Hand the conversation over to the agent {name}, which answers from then on."
    parameters = {"type": "object", "properties": {}}
    return Handoff(f"transfer_to_{name}", about, parameters, _no_function, agent=name, graph=graph)


ask_user: Final[Tool] = Question(
    "ask_user",
    "Ask the user a question, and wait for the answer.",
    _takes_text("question", "What to ask."),
    _no_function,
)
"""A tool that opens the wait `question`, and gives the model the text that answers it."""
