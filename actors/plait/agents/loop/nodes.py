"""The nodes of an agent's graph. Its flow calls all but the mailbox.

START -> agent.loop -> message -> END, or back to the loop if a message has come
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from plait.agents.loop.acting import answered, tool_body
from plait.agents.loop.delegates import Handoff, Question, SubAgent
from plait.agents.loop.plan import Planner, why_stuck
from plait.agents.loop.team import LOOP, MAILBOX, Member, Team, team_of
from plait.agents.loop.thinking import Thinker
from plait.agents.loop.toolbox import Slot
from plait.agents.loop.vetting import dispatch, roles_for
from plait.agents.state import Conversation, Verdict
from plait.agents.tools import Approval, Tool, timeouts_of
from plait.graph.context import Context, state_of
from plait.graph.graph import Graph, add_node, declared_of
from plait.graph.nodes import (
    Body,
    ChildSpec,
    NodeSpec,
    RoundsSpec,
    ToolOptions,
    WaitSpec,
    WorkSpec,
    add_reconcile,
    duration,
    node_name,
    work_spec,
)
from plait.graph.outcomes import Fail
from plait.graph.retriever import Retriever
from plait.protocol.moves import Kind
from plait.protocol.names import END, START


class _Stateless(Body):
    takes_state = False


def add_loop(graph: Graph[Conversation], team: Team) -> None:
    plan = Planner(team)
    add_node(graph, RoundsSpec(LOOP, "flow", plan=plan, mailbox=MAILBOX, closed=team.closed))
    if team.run.chat:
        graph.wait(MAILBOX, into="inbox", mailbox=True, item=True, ask=lambda s: s.answer)
        graph.edge(START, MAILBOX, when=_without_input(team))
        graph.edge(MAILBOX, LOOP)
    else:
        graph.drain(MAILBOX, into="inbox", item=True)
        graph.edge(MAILBOX, LOOP, when=lambda s: s.inbox)
        graph.edge(MAILBOX, END)
    graph.chain(START, LOOP, MAILBOX)
    for member in team.members.values():
        for node in _nodes_of(member, team):
            add_node(graph, replace(node, called=True))
    for node in _shared_nodes(team):
        add_node(graph, replace(node, called=True))


def _without_input(team: Team) -> Callable[[Conversation], bool]:
    def has_no_input(state: Conversation) -> bool:
        asked = state.messages and state.messages[-1]["role"] == "user"
        return not (asked or team.run.has_input(dict(state)))

    return has_no_input


def _work(kind: Kind, name: str, body: Callable[[Context], Any], /, **options: Any) -> WorkSpec:
    return work_spec(kind, _Stateless(body, name), {"name": name, **options})


def _nodes_of(member: Member, team: Team) -> list[NodeSpec]:
    agent, prefix, thinker = member.agent, member.prefix, Thinker(member, team)
    nodes: list[NodeSpec] = [_work("model", f"{prefix}think", thinker.think, **agent.retries)]
    if agent.max_messages or agent.max_characters:
        nodes.append(_work("model", f"{prefix}shorten", thinker.shorten, **agent.retries))
    for name, slot in agent.toolbox.slots.items():
        if isinstance(slot.source, SubAgent):
            nodes.append(_child(prefix + name, slot.source, team))
        elif not isinstance(slot.source, Handoff | Question):
            nodes.append(_tool(prefix + name, slot, team))
    return nodes


def _tool(name: str, slot: Slot, team: Team) -> WorkSpec:
    policy: dict[str, Any] = dict(slot.policy)
    options = {each: policy[each] for each in ToolOptions.__optional_keys__ & policy.keys()}
    if policy.get("when_failed") != "fail_run":
        options["on_error"] = LOOP
    if team.yields(slot):
        options |= {"yields_to": MAILBOX, "on_yield": LOOP}
    if searches := getattr(slot.source, "retriever", None) is not None:
        del options["read_only"]
    node = _work("retrieve" if searches else "tool", name, tool_body(slot, team.results), **options)
    node.deferred, node.protected = True, frozenset(Conversation.model_fields) - team.run.own_fields
    if searches:
        node.body_for = lambda other: _Stateless(tool_body(_with(other, slot), team.results), name)
    if "reconcile" in policy:
        check = _Stateless(tool_body(slot, team.results, reconciles=True), name)
        add_reconcile(node, check, policy.get("grace", 30))
    return node


def _with(retriever: Retriever, slot: Slot) -> Slot:
    assert isinstance(slot.source, Tool)
    return slot._replace(source=replace(slot.source, retriever=retriever))


def _child(name: str, tool: SubAgent, team: Team) -> ChildSpec:
    graph, theirs = declared_of(tool.graph), team_of(tool.graph)
    shared = team.run.own_fields & (theirs.run.own_fields if theirs else {*graph.schema.reducers})

    def has_allowance(call: Any) -> bool:
        return theirs is not None and "allowance" in call

    def input(state: Conversation, call: Any) -> Any:
        setup = {"allowance": call["allowance"]} if has_allowance(call) else {}
        # What it streams would reach the user without passing the guardrails.
        if theirs and (team.owner(name).after_model or state.setup.get("muted")):
            setup["muted"] = True
        copied = {each: getattr(state, each) for each in shared}
        return copied | call["arguments"] | ({"setup": setup} if setup else {})

    def output(child: Any, call: Any) -> dict[str, Any]:
        # What a person added to the child's budget was added to the family's.
        added = {"budget": child.budget} if has_allowance(call) and child.budget else {}
        answer = child.get("answer") if isinstance(child, dict) else child.answer
        return {team.results: [answered(call, answer)], **added}

    exits: Any = {"error": LOOP} if tool.policy.get("when_failed") == "tell_model" else {}
    return ChildSpec(
        node_name(name), "child", exits, deferred=True, graph=graph, input=input, output=output
    )


def _question(timeouts: dict[str, Any]) -> WaitSpec:
    """`timeouts` goes by slot, since each agent of a run may have its own."""
    lengths = {node: it and duration(it, "ask_user", "timeout") for node, it in timeouts.items()}
    return WaitSpec(
        "question",
        "wait",
        {"yield": LOOP, "timeout": LOOP},
        yields_to=MAILBOX,  # for the message is likely the answer
        style="question",
        ask=lambda _, call: call["arguments"]["question"],
        until=lambda _, call: lengths.get(call["node"]),
        answer=Annotated[str, Field(min_length=1)],
    )


def _shared_nodes(team: Team) -> list[NodeSpec]:
    def stuck(ctx: Context) -> dict[str, Any]:
        """`Fail` is never retried by itself, so a later attempt is someone's leave to go on."""
        if ctx.attempt == 1:
            why = why_stuck(team, team.speaking(state_of(ctx)).agent, state_of(ctx))
            raise Fail(f"{why}. Retry the run to allow as many again.")
        return {"turns": 0, "bad_turns": 0}

    def top_up(state: Conversation, _: Any) -> str:
        return f"{state.spent:.4g} is spent. Add how much?"

    nodes: list[NodeSpec] = [
        _work("compute", "stuck", stuck),
        _work("compute", "dispatch", partial(dispatch, team)),
        WaitSpec("budget", "wait", style="question", ask=top_up, answer=float),
    ]
    if any(slot.approval for slot in team.slots.values()):
        nodes += [_approval("approval", team), _approval("escalation", team)]
    asking = {node: it for node, it in team.slots.items() if isinstance(it.source, Question)}
    if asking:
        nodes.append(_question({node: it.policy.get("timeout") for node, it in asking.items()}))
    return nodes


def _approval(name: str, team: Team) -> WaitSpec:
    """One that a deploy has dropped since the call was checked is still asked for."""
    escalated, yields = name == "escalation", team.run.on_message == "interrupt"

    def approval(call: Any) -> Approval:
        return ((slot := team.slots.get(call["node"])) and slot.approval) or Approval()

    def allow(state: Conversation, call: Any) -> Any:
        given = approval(call).escalate_to if escalated else approval(call).allow
        if not callable(given):
            return given or "*"
        return roles_for(given, team.slots[call["node"]].tool(call), state, call["arguments"])

    return WaitSpec(
        name,
        "wait",
        {"timeout": LOOP, **({"yield": LOOP} if yields else {})},
        yields_to=MAILBOX if yields else None,
        style="question",
        ask=lambda _, call: {"tool": call["name"], "arguments": call["arguments"]},
        allow=allow,
        until=lambda _, call: timeouts_of(approval(call))[escalated],
        answer=bool | Verdict,
    )
