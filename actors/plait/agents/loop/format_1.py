"""Converting a run that was stored when an agent's loop was a graph with edges.

    inbox -> (stuck | shorten) -> think -> (budget | message), or a strand for each call:
    dispatch -> (approval -> unanswered -> escalation -> judge) -> the tool -> an ending

Such a run becomes the first round of the flow. What had ended is entered as ended, and an open
step becomes a call, with its attempts, its doubt and its key.
"""

from collections.abc import Iterator
from typing import Any, Final

from msgspec.structs import replace

from plait.agents.loop import endings
from plait.agents.loop.acting import answered, passages_text
from plait.agents.loop.endings import THINK, not_run, tool_key
from plait.agents.loop.team import LOOP, MAILBOX, Team
from plait.agents.loop.toolbox import Listed, step_name
from plait.agents.loop.vetting import routed
from plait.agents.messages import Message, ToolCall
from plait.agents.state import Conversation
from plait.graph.flows.returns import returns
from plait.graph.flows.rounds import declared_call, round_call_id
from plait.graph.nodes import WaitSpec
from plait.graph.program import Program
from plait.machine.fold import Fold
from plait.machine.rows import StepRow
from plait.machine.rules import Misfit
from plait.machine.strands import Strand
from plait.protocol.errors import PlaitError
from plait.protocol.names import ROOT, START, nested_id
from plait.protocol.patches import Patch, apply
from plait.protocol.records import Call, Conversion
from plait.protocol.requests import ConversionRequest

_RETIRED: Final = Conversation.__retired_fields__
_OF_A_STRAND: Final = {*_RETIRED, "call", "messages"}
_BEFORE_THE_TOOL: Final = ("dispatch", "approval", "unanswered", "escalation", "judge")


def convert(team: Team, fold: Fold, program: Program) -> ConversionRequest | None:
    root = fold.strands[ROOT]
    if root.phase == "arrived" or (root.node in (START, MAILBOX, LOOP) and not root.fork):
        return None
    if not {*_RETIRED} <= fold.state.keys():
        return None
    return _Converter(team, fold, program).request()


def strands_of(fold: Fold) -> Iterator[tuple[ToolCall, Strand | None]]:
    fork = fold.strands[ROOT].fork
    for index, call in enumerate(fold.state["calls"]):
        yield call, fold.strands.get(nested_id(fork.id, index)) if fork else None


def open_step(fold: Fold, strand: Strand) -> StepRow | None:
    at_step = strand.phase == "step"
    return fold.steps.get(nested_id(strand.id, strand.numbered)) if at_step else None


def known_result(call: ToolCall, strand: Strand) -> Message | None:
    """The call's result, if its strand has written it, or had only that left to do."""
    if written := [each for _, name, new in strand.patch if name == "messages" for each in new]:
        message: Message = written[-1]
        return message
    own, via = strand.state.value, strand.via if strand.phase == "leaving" else None
    if strand.node == "skipped" or via == "yield":
        return not_run(call, endings.SKIPPED)
    if strand.node == "expired" or (strand.node, via) == ("escalation", "timeout"):
        return not_run(call, endings.EXPIRED)
    if strand.node == "failed" or via == "error":
        return not_run(call, f"It failed. {strand.error}")
    if strand.node in ("found", "confirmed") or (via and strand.node not in _BEFORE_THE_TOOL):
        if any(name == "passages" for _, name, _ in strand.patch):
            return answered(_as_made(own), passages_text(own["passages"]))
        return endings.confirmed(_as_made(own), own["result"])
    return None


def _as_made(own: dict[str, Any]) -> dict[str, Any]:
    edited = isinstance(verdict := own["verdict"], dict) and verdict.get("arguments") is not None
    return dict(own["call"], **({"edited": True} if edited else {}))


class _Converter:
    def __init__(self, team: Team, fold: Fold, program: Program) -> None:
        self._team, self._fold, self._program = team, fold, program
        self._root = fold.strands[ROOT]
        self._flow = nested_id(ROOT, self._root.numbered + 1)
        self._calls: list[Call] = []
        self._said: dict[str, dict[str, Any]] = {}
        self._patch: Patch = [["remove", name, None] for name in _RETIRED]

    def request(self) -> ConversionRequest:
        fold, program = self._fold, self._program
        self._convert_root()
        self._patch += program.defaults(apply(fold.state, [self._patch]))
        if flaw := program.flaw(apply(fold.state, [self._patch])):
            raise Misfit(f"its state does not fit the schema: {flaw.why}", flaw.traceback)
        conversion = Conversion(program.fingerprint, self._flow, LOOP, self._calls)
        payload = {"patch": self._patch, "calls": self._said}
        return ConversionRequest(fold.run.id, payload, conversion, fold.run.seq)

    def _convert_root(self) -> None:
        root, state = self._root, self._fold.state
        step = open_step(self._fold, root)
        if root.fork or (root.node, root.phase) == ("think", "leaving"):
            strands = enumerate(strands_of(self._fold))
            vetted = [self._convert_call(tool_key(index), *each) for index, each in strands]
            return self._enter(THINK, "think", result=vetted or None)
        if root.node == "budget" and step:
            self._enter(THINK, "think")
            return self._adopt("budget", "budget", step)
        if root.node != "budget":  # it is between two turns
            bad_turns = state["bad_turns"] + 1 if state["mistakes"] else 0
            self._patch.append(["replace", "bad_turns", bad_turns])
        if step and root.node == "inbox":
            self._patch += [each for offer in self._fold.offers.get(step.id, ()) for each in offer]
        elif step:
            self._adopt(THINK if root.node == "think" else root.node, root.node, step)

    def _convert_call(self, key: str, call: ToolCall, strand: Strand | None) -> dict[str, Any]:
        if strand is not None:
            self._patch += [change for change in strand.patch if change[1] not in _OF_A_STRAND]
            if told := known_result(call, strand):
                mistaken = any(name == "mistakes" for _, name, _ in strand.patch)
                return {**call, "told": told, **({"mistake": told["content"]} if mistaken else {})}
        vetted: dict[str, Any] = {
            **routed(call, self._listing(call["name"]), ""),
            "unchecked": True,
        }
        if strand is None or strand.node == "dispatch":
            return vetted
        node, own = vetted.get("node", step_name(call["name"])), strand.state.value
        item = {name: vetted[name] for name in ("id", "name", "remote") if name in vetted}
        step, asked = open_step(self._fold, strand), {"arguments": call["arguments"]}
        asked["item"] = item | {"node": node}
        if strand.node not in _BEFORE_THE_TOOL:
            if step is None:  # a cancel has closed it
                return {**call, "told": not_run(call, "Not run: the run was cancelled.")}
            made = _as_made(own)
            node = step.node if step.node in self._program.nodes else node
            self._adopt(key, node, step, arguments=made.pop("arguments"), item=item | made)
            return vetted
        timed_out = (strand.phase, strand.via) == ("leaving", "timeout")
        if timed_out or strand.node in ("unanswered", "escalation"):
            self._enter(f"{key}approval", "approval", expired=True, **asked)
        wait = "escalation" if strand.node == "escalation" else "approval"
        if step and step.kind == "wait":
            self._adopt(key + wait, wait, step, **asked)
        elif own["verdict"] is not None:
            self._enter(key + wait, wait, result=own["verdict"], **asked)
        return vetted

    def _listing(self, name: str) -> dict[str, Listed]:
        """It asks the MCP servers only about a call that may be theirs."""
        toolbox = self._team.first.agent.toolbox
        if own := [each for each in toolbox.tools if each.name == name]:
            return {name: Listed(own[0], step_name(name))}
        try:
            return toolbox.listing
        except PlaitError as error:
            raise Misfit(f"its call of {name!r} cannot be carried over: {error}") from None

    def _adopt(self, key: str, node: str, step: StepRow, **said: Any) -> None:
        for [[_, _, answer]] in self._fold.offers.get(step.id, ()):
            said["result"] = answer
        self._enter(key, node, **said)
        self._calls[-1] = replace(self._calls[-1], node=step.node, was=step.id)

    def _enter(self, key: str, node: str, **said: Any) -> None:
        spec, step = self._program.node(node), round_call_id(self._flow, 1, key)
        if isinstance(spec, WaitSpec):
            said["returns"] = returns(spec.answer, node).json_schema
        self._calls.append(declared_call(step, node, spec))
        self._said[step] = said
