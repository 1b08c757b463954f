"""`agent` and `as_tool`, and the checks of their options."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Literal

from pydantic import create_model

from plait.agents.base import Model
from plait.agents.loop.delegates import SubAgent, handoff, sub_agent
from plait.agents.loop.guardrails import Refuse
from plait.agents.loop.nodes import add_loop
from plait.agents.loop.options import YIELDING_FIELDS, Agent, RunOptions, UserFunction, lacks_price
from plait.agents.loop.team import Team, agent_of, team_of
from plait.agents.loop.toolbox import Toolbox
from plait.agents.providers import model_for
from plait.agents.state import Conversation
from plait.agents.tools import Approval, Tool
from plait.graph.callables import is_context, parameters
from plait.graph.graph import Graph, declared_of
from plait.graph.nodes import positive
from plait.graph.state.stand_ins import for_pydantic
from plait.protocol.durations import Duration
from plait.protocol.errors import InvalidGraph

Guardrails = Callable[..., Any] | Sequence[Callable[..., Any]]
_MIN_CHARACTERS = 1000


def agent(
    name: str,
    model: Model | str | Callable[..., Model | str | Awaitable[Model | str]],
    *,
    tools: Iterable[Tool | Callable[..., Any] | Iterable[Tool]] = (),
    offer: Callable[..., Any] | None = None,
    system: str | Callable[..., str | Awaitable[str]] | None = None,
    output: type[Any] | None = None,
    chat: bool = False,
    handoffs: Sequence[Graph[Any] | str] = (),
    before_model: Guardrails = (),
    after_model: Guardrails = (),
    on_message: Literal["interrupt", "queue"] = "interrupt",
    when_failed: Literal["end_turn", "fail_run"] | None = None,
    budget: float | None = None,
    max_turns: int = 50,
    max_mistakes: int = 3,
    max_messages: int | None = None,
    max_characters: int | None = None,
    summarize: Model | str | bool = False,
    attempts: int = 5,
    backoff: Duration = 1,
    timeout: Duration | None = "10m",
    state: type[Conversation] = Conversation,
    version: str = "1",
) -> Graph[Conversation]:
    """Build an agent: a graph in which a model calls tools until it has an answer.

    Each model call and each tool call is a durable step. A run takes a `prompt`, `files` or
    `messages`, and ends with an `answer`. With `chat`, it then waits for the next signal to
    `message`. With `output`, the answer is parsed into that type.

    `model`, `system` and `offer` may be functions of `(state)` or `(state, ctx)`. `offer` picks the
    tools for a turn, and `before_model` and `after_model` are guardrails. `budget` limits what a
    run may spend, and `max_messages` and `max_characters` limit its history. `attempts`, `backoff`
    and `timeout` apply to the model's calls.
    """
    run = RunOptions(state, output, chat, budget, on_message, when_failed)
    _check_run(run)
    if type(max_mistakes) is not int or max_mistakes < 0:
        raise InvalidGraph("max_mistakes must be a whole number, 0 or more.")
    if max_characters is not None and positive(max_characters, "max_characters") < _MIN_CHARACTERS:
        raise InvalidGraph(f"max_characters must be {_MIN_CHARACTERS:,} or more.")
    if summarize and max_messages is None and max_characters is None:
        raise InvalidGraph("summarize needs max_messages or max_characters, to know when to do it.")
    if not (system is None or isinstance(system, str) or callable(system)):
        raise InvalidGraph(f"system= takes text, or a function that gives it; got {system!r:.60}.")
    if isinstance(model, type) and issubclass(model, Model):
        raise InvalidGraph(f"model= takes a model and not its class. Write {model.__name__}(…).")
    chooses = callable(model) and not (isinstance(model, Model) or hasattr(model, "bind_tools"))
    first = Agent(
        name,
        run,
        UserFunction(model, "model=") if chooses else model_for(model),  # type: ignore[arg-type]
        UserFunction(system, "system=") if callable(system) else system,
        Toolbox(tools, map(handoff, _targets(handoffs))),
        None if offer is None else UserFunction(offer, "offer="),
        _guardrails(before_model, "before_model="),
        _guardrails(after_model, "after_model="),
        positive(max_turns, "max_turns"),
        max_mistakes,
        None if max_messages is None else positive(max_messages, "max_messages"),
        max_characters,
        summarize is True or (model_for(summarize) if summarize else False),
        {"attempts": attempts, "backoff": backoff, "timeout": timeout},
    )
    _check_family(team := Team(first), priced=budget is not None)
    if output is not None:
        typed: Any = (for_pydantic(output) | None, None)
        state = create_model(state.__name__, __base__=state, output=typed)
    graph = Graph(name, state, version=version, max_steps=None)
    add_loop(graph, team)
    return graph


def as_tool(
    agent: Graph[Any],
    *,
    description: str,
    name: str | None = None,
    approval: Approval | Callable[..., object] | bool = False,
    when_failed: Literal["tell_model", "fail_run"] = "fail_run",
) -> Tool:
    """A tool that takes a `prompt`, runs this agent as a child, and gives back its `answer`.

    Any graph whose state has those two fields will do in place of an agent.
    """
    fields = declared_of(agent).schema.reducers if isinstance(agent, Graph) else {}
    if not {"prompt", "answer"} <= fields.keys():
        raise InvalidGraph(
            "as_tool takes what agent() returns, or a graph whose state has the fields `prompt` "
            f"and `answer`; got {agent!r:.60}."
        )
    if (team := team_of(agent)) and team.run.chat:
        raise InvalidGraph(
            f"{agent.name!r} is a chat, so it would never end. Make it without chat=True; to let "
            "it ask the user, give it the tool ask_user."
        )
    if not isinstance(description, str) or not description.strip():
        raise InvalidGraph("as_tool needs a description, which tells the model when to use it.")
    policy = {"approval": approval, "when_failed": when_failed}
    return sub_agent(agent, agent.name if name is None else name, description, policy)


def _check_run(run: RunOptions) -> None:
    if not (isinstance(run.state, type) and issubclass(run.state, Conversation)):
        raise InvalidGraph("An agent's state must be a subclass of plait.agents.Conversation.")
    if taken := run.own_fields & (Conversation.model_fields.keys() - YIELDING_FIELDS):
        raise InvalidGraph(f"The agent uses the field {min(taken)!r} itself. Rename yours.")
    if not (run.budget is None or (isinstance(run.budget, int | float) and run.budget >= 0)):
        raise InvalidGraph(f"A budget is an amount of money, such as 0.5; got {run.budget!r:.40}.")
    if run.on_message not in ("interrupt", "queue"):
        raise InvalidGraph(f"on_message is 'interrupt' or 'queue'; got {run.on_message!r:.40}.")
    if run.when_failed not in (None, "end_turn", "fail_run"):
        raise InvalidGraph(f"when_failed is 'end_turn' or 'fail_run'; got {run.when_failed!r:.40}.")
    if run.when_failed == "end_turn" and not run.chat:
        raise InvalidGraph("Only a chat can go on after a failed turn. Add chat=True.")


def _check_family(team: Team, *, priced: bool) -> None:
    for member in team.members.values():
        if priced and any(map(lacks_price, member.agent.models)):
            raise InvalidGraph(
                f"A budget needs prices. Give each model of {member.agent.name!r} "
                "price=Price(input, output)."
            )
        for tool in member.agent.toolbox.tools:
            if isinstance(tool, SubAgent) and (theirs := team_of(tool.graph)):
                child = theirs.first.agent
                needs = {
                    name for name, it in child.run.state.model_fields.items() if it.is_required()
                }
                if lacking := needs - team.run.own_fields:
                    raise InvalidGraph(
                        f"The sub-agent {child.name!r} needs the field {min(lacking)!r}. Add it to "
                        f"the state of {team.first.agent.name!r}, from which it is copied."
                    )
                _check_family(theirs, priced=priced)


def _targets(handoffs: Any) -> list[Graph[Any] | str]:
    if not isinstance(handoffs, list | tuple):
        raise InvalidGraph("handoffs= takes a list of agents. For one, write handoffs=[it].")
    for each in handoffs:
        if not isinstance(each, str):
            agent_of(each, "handoffs=")
    return list(handoffs)


def _guardrails(given: Any, option: str) -> list[UserFunction]:
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    for each in listed:
        if isinstance(each, Model | Tool) or each is Refuse or not _takes_a_message(each):
            raise InvalidGraph(
                f"A guardrail in {option} must be a function of (message) or (message, ctx); "
                f"got {each!r:.60}."
            )
    return [UserFunction(each, f"A guardrail in {option}") for each in listed]


def _takes_a_message(function: Any) -> bool:
    return callable(function) and not all(map(is_context, parameters(function)))
