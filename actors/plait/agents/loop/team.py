"""The agents that can have a run's conversation: the first, and those that it can be handed to."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, Final, NamedTuple

from plait.agents.loop.delegates import Handoff, Question, handoff
from plait.agents.loop.options import Agent, RunOptions, UserFunction
from plait.agents.loop.toolbox import Slot
from plait.graph.graph import Graph, declared_of
from plait.protocol.errors import InvalidGraph

LOOP: Final = "agent.loop"  # no tool's name has a dot
MAILBOX: Final = "message"


class Member(NamedTuple):
    agent: Agent
    prefix: str  # of its nodes
    before_model: list[UserFunction]  # the first agent's guardrails hold for all
    after_model: list[UserFunction]

    def yet_to_see(self, state: Mapping[str, Any]) -> list[UserFunction]:
        """The guardrails that the stored `messages` have not passed."""
        if "tools" not in state["setup"]:  # they are the run's input
            return self.before_model
        if not (self.prefix and self.agent.before_model):
            return []
        replies = (each for each in reversed(state["messages"]) if each["role"] == "assistant")
        last: Mapping[str, Any] = next(replies, {})
        called = {call["name"] for call in last.get("tool_calls", ())}
        return self.agent.before_model if handoff(self.agent.name).name in called else []


class Team:
    def __init__(self, first: Agent) -> None:
        self.run = first.run
        self.first = Member(first, "", first.before_model, first.after_model)
        self.members = {first.name: self.first}
        self._graphs: list[Graph[Any]] = []
        self._invite(first)
        self.slots = {
            member.prefix + node: slot
            for member in self.members.values()
            for node, slot in member.agent.toolbox.slots.items()
        }
        guarded = any(member.before_model for member in self.members.values())
        self.results = "unguarded" if guarded else "messages"  # the field that they go into

    @property
    def closed(self) -> bool:
        """Whether each of a run's steps is named after one of the graph's nodes."""
        toolbox = self.first.agent.toolbox
        asks = any(isinstance(each, Question) for each in toolbox.tools)
        return not (asks or len(self.members) > 1 or any(s.has_others for s in toolbox.servers))

    def speaking(self, state: Mapping[str, Any]) -> Member:
        return self.members.get(state["setup"].get("agent"), self.first)

    def owner(self, node: str) -> Member:
        members = self.members.values()
        return next(m for m in members for own in m.agent.toolbox.slots if m.prefix + own == node)

    def yields(self, slot: Slot) -> bool:
        """Whether a message that comes before its call has started drops the call."""
        return self.run.on_message == "interrupt" and not slot.policy.get("read_only")

    def flaws(self) -> Iterator[str]:
        for member in self.members.values():
            for each in _handoffs(member.agent):
                if each.agent not in self.members:
                    yield (
                        f"{member.agent.name!r} hands off to {each.agent!r}, which is none of this "
                        "run's agents: give the agent itself, or start the run with the one that "
                        "hands off to this"
                    )
        for declared in map(declared_of, self._graphs):
            hooks = any(spec.duty == "hook" for spec in declared.nodes.values())
            if hooks or declared.limits:
                yield (
                    f"{declared.name!r} has limits or hooks, which do not hold after a handoff: "
                    f"declare them on {self.first.agent.name!r}"
                )

    def _invite(self, host: Agent) -> None:
        for graph in filter(None, (each.graph for each in _handoffs(host))):
            agent, first = agent_of(graph, "handoffs="), self.first.agent
            if known := self.members.get(agent.name):
                if known.agent is not agent:
                    raise InvalidGraph(f"Two agents are named {agent.name!r}. Rename one.")
                continue
            _check_can_join(agent, first)
            guards = first.before_model + agent.before_model, agent.after_model + first.after_model
            self.members[agent.name] = Member(agent, f"{agent.name}.", *guards)
            self._graphs.append(graph)
            self._invite(agent)


def team_of(graph: object) -> Team | None:
    """None unless it is what `agent` returns."""
    rounds = declared_of(graph).rounds if isinstance(graph, Graph) else None
    return rounds.plan.team if rounds else None


def agent_of(graph: object, option: str) -> Agent:
    if (team := team_of(graph)) is None:
        raise InvalidGraph(f"{option} takes what agent() returns; got {graph!r:.60}.")
    return team.first.agent


def _handoffs(agent: Agent) -> Iterator[Handoff]:
    return (each for each in agent.toolbox.tools if isinstance(each, Handoff))


def _check_can_join(agent: Agent, first: Agent) -> None:
    if not issubclass(first.run.state, agent.run.state):
        raise InvalidGraph(
            f"{agent.name!r} works on the state of {first.name!r} after a handoff, so give "
            f"{first.name!r} state={agent.run.state.__name__}, or a subclass of it."
        )
    for option in (each for each in fields(RunOptions) if each.name != "state"):
        theirs = getattr(agent.run, option.name)
        if theirs not in (option.default, getattr(first.run, option.name)):
            raise InvalidGraph(
                f"{option.name}= holds for a whole run, so {agent.name!r} cannot have another "
                f"after a handoff. Set it on {first.name!r}."
            )
