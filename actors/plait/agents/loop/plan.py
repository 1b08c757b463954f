"""Which step comes next. A round is one turn: the model's step, and then those of its calls.

(stuck) -> (shorten) -> think -+-> for each call: (approval -> escalation) -> the tool
                               +-> (budget), or with no call the end of the flow
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from plait.agents.loop import endings
from plait.agents.loop.delegates import Question, SubAgent
from plait.agents.loop.endings import THINK, not_run, tool_key
from plait.agents.loop.format_1 import convert
from plait.agents.loop.options import Agent
from plait.agents.loop.shortening import is_crowded
from plait.agents.loop.team import Team
from plait.agents.loop.toolbox import Slot, step_name
from plait.agents.loop.vetting import Vetted
from plait.agents.messages import result
from plait.graph.flows.rounds import NextRound, Pending, Round, Update
from plait.graph.layout import Layout
from plait.graph.program import Program
from plait.machine.fold import Fold
from plait.machine.journal import LoggedCall
from plait.protocol.requests import ConversionRequest


class Planner:
    def __init__(self, team: Team) -> None:
        self.team = team

    def __call__(self, round: Round) -> NextRound | Update:
        agent, prefix, *_ = self.team.speaking(state := round.state)
        if not round.has(THINK):
            fails_run = not self.team.run.outlives_limits  # or else `think` ends the turn
            if round.has("stuck") or (fails_run and why_stuck(self.team, agent, state)):
                round.call("stuck", "stuck")
            if round.has("shorten") or is_crowded(agent, state["messages"]):
                round.call("shorten", f"{prefix}shorten", name="shorten")
        if calls := round.call(THINK, f"{prefix}think", name="think").result:
            return _Turn(self.team, round, calls).settle()
        if round.has("budget") or state["spent"] is not None:
            return NextRound([{"budget": round.call("budget", "budget").result}])
        return {}

    def flaws(self, layout: Layout) -> list[str]:
        limited = {name for _, nodes in layout.limited for name in nodes}
        toolboxes = [member.agent.toolbox for member in self.team.members.values()]
        if any(server.has_others for each in toolboxes for server in each.servers):
            return list(self.team.flaws())  # any name may be that of a server's tool
        known = {*layout.nodes, *(node for each in toolboxes for node in each.slots)}
        unknown = sorted(limited - known) if not self.team.closed else []
        stray = [f"a limit names {name!r}, which no agent here has: mend it" for name in unknown]
        return [*self.team.flaws(), *stray]

    def conversion(self, fold: Fold, program: Program) -> ConversionRequest | None:
        return convert(self.team, fold, program)


def why_stuck(team: Team, agent: Agent, state: Mapping[str, Any]) -> str | None:
    if team.run.has_input(state):
        return None
    if (bad_turns := state["bad_turns"]) > agent.max_mistakes:
        return f"the model made malformed tool calls in {bad_turns} turns in a row"
    turns = state["turns"]
    return f"the model has not answered in {turns} turns" if turns >= agent.max_turns else None


class _NotRun(Exception):
    """With what the model is told."""


class _Turn:
    """The calls of one reply. They go side by side, and their results are added in their order."""

    def __init__(self, team: Team, round: Round, calls: list[Vetted]) -> None:
        self._team, self._round, self._calls = team, round, calls
        self._changes: list[Update | LoggedCall] = []
        self._mistaken = self._handed_off = False

    def settle(self) -> NextRound:
        settled = 0
        for index, call in enumerate(self._calls):
            with suppress(Pending):
                try:
                    self._settle(tool_key(index), call)
                except _NotRun as why:
                    self._tell(not_run(call, str(why)))
                settled += 1
        if settled < len(self._calls):
            raise Pending
        before = self._round.state["bad_turns"]
        if self._mistaken or before:
            self._changes.append({"bad_turns": before + 1 if self._mistaken else 0})
        return NextRound(self._changes, checked=[self._team.results])

    def _tell(self, message: Any) -> None:
        self._changes.append({self._team.results: [message]})

    def _settle(self, key: str, call: Vetted) -> None:
        if "told" in call:
            self._mistaken |= "mistake" in call
            return self._tell(call["told"])
        if "handoff" in call:
            return self._hand_off(call, call["handoff"])
        logged = self._round.ended(key) if self._round.has(key) else self._begin(key, call)
        self._changes.append(logged)
        if endings.written(logged) is None:
            self._tell(endings.unwritten(call, logged))

    def _hand_off(self, call: Vetted, agent: str) -> None:
        if self._handed_off:
            raise _NotRun("Not run: the conversation has been handed to another agent already.")
        self._handed_off = True
        self._tell(result(call, f"The agent {agent} has the conversation from here on."))
        self._changes.append({"setup": {"agent": agent}})

    def _begin(self, key: str, call: Vetted) -> LoggedCall:
        """Take the steps that come before the tool's own, and then that."""
        round, team = self._round, self._team
        if (slot := team.slots.get(call.get("node", ""))) is None or "mistake" in call:
            self._mistaken |= "mistake" in call
            raise _NotRun(call.get("mistake", endings.WITHDRAWN))
        item: dict[str, Any] = {k: v for k, v in call.items() if k in ("id", "name", "remote")}
        about, arguments = item | {"node": call["node"]}, call["arguments"]
        asks = call.get("asks") or round.has(f"{key}approval")
        if call.get("unchecked") and not asks:
            found = round.call(f"{key}check", "dispatch", arguments=arguments, item=about).result
            self._mistaken |= "mistake" in (found or ())
            asks = "asks" in _passed(found)
        asking, edits = key, 0
        while asks:  # an edit may make it a call for other roles to approve
            edit, escalated = self._approve(asking, slot, about, arguments)
            if edit is None:
                break
            item["edited"], shown = True, {"arguments": arguments, "escalated": escalated}
            arguments, edited = edit, about | {"edited": True, "approved": shown}
            checked = round.call(f"{asking}edit", "dispatch", arguments=arguments, item=edited)
            asks, edits = "asks" in _passed(checked.result), edits + 1
            asking = f"{key}edit{edits}"
        if isinstance(slot.source, Question):
            return round.call(key, "question", arguments=arguments, item=about)
        if isinstance(slot.source, SubAgent):
            item |= self._allowance()
        name = step_name(call["name"])
        return self._call(key, call["node"], name, arguments, item, team.yields(slot))

    def _approve(
        self, key: str, slot: Slot, item: dict[str, Any], arguments: Any
    ) -> tuple[Any, bool]:
        """The arguments as the approver has edited them, if they have; and whether it escalated."""
        yields = self._team.run.on_message == "interrupt"
        asked = self._call(f"{key}approval", "approval", "approval", arguments, item, yields)
        escalates = self._round.has(f"{key}escalation") or (
            slot.approval and slot.approval.escalate_to
        )
        if asked.failure and asked.failure.timed_out and escalates:
            asked = self._call(
                f"{key}escalation", "escalation", "escalation", arguments, item, yields
            )
        if why := endings.why_not_approved(asked):
            raise _NotRun(why)
        edit = asked.result.get("arguments") if isinstance(asked.result, dict) else None
        return edit, asked.call.node == "escalation"

    def _call(
        self, key: str, node: str, name: str, arguments: Any, item: dict[str, Any], yields: bool
    ) -> LoggedCall:
        if not self._round.has(key):
            if yields and self._round.has_mail:
                raise _NotRun(endings.SKIPPED)
            if node not in self._round.nodes:
                raise _NotRun(endings.WITHDRAWN)
        return self._round.call(key, node, name=name, arguments=arguments, item=item)

    def _allowance(self) -> dict[str, float]:
        """Sub-agents run side by side, so each gets an equal share of what is left."""
        if (limit := self._team.run.limit(self._round.state)) is None:
            return {}
        slots = (self._team.slots.get(call.get("node", "")) for call in self._calls)
        count = sum(isinstance(slot.source, SubAgent) for slot in slots if slot)
        return {"allowance": max(0.0, limit - self._round.usage.get("cost", 0.0)) / count}


def _passed(found: dict[str, Any] | None) -> dict[str, Any]:
    if found and "mistake" in found:
        raise _NotRun(found["mistake"])
    return found or {}
