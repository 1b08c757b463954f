"""A flow that works in rounds, as an agent's loop does.

It is no coroutine, but a pure function of the state and of its round's calls, which is asked anew
whenever one of them ends. So nothing is suspended or replayed, and it cannot diverge: a call that
is in the log stands as it was logged. Its calls are nodes of the graph, and return patches.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from plait.graph.flows.returns import returns
from plait.graph.layout import Layout
from plait.graph.nodes import NodeSpec, RoundsSpec, WaitSpec, WorkSpec
from plait.graph.program import Program
from plait.graph.watch import announce
from plait.machine.fold import Fold
from plait.machine.journal import LoggedCall
from plait.machine.rules import RoutingFailed
from plait.protocol.messages import View
from plait.protocol.names import call_id
from plait.protocol.patches import Patch, apply
from plait.protocol.records import Call, Calls
from plait.protocol.requests import CallsRequest, CollectRequest, ConversionRequest, Due
from plait.protocol.values import clean_text

Update = dict[str, Any]


class Pending(Exception):
    """The call has yet to end."""


class NextRound(NamedTuple):
    """Make these changes in order: updates, and the patches that calls have deferred."""

    changes: list[Update | LoggedCall]
    checked: Collection[str] = ()  # fields whose changes cannot be at odds with each other


class Plan(Protocol):
    def __call__(self, round: "Round") -> NextRound | Update:
        """An update ends the flow. It raises `Pending` while any of the round's calls is open."""

    def flaws(self, layout: Layout) -> list[str]:
        """What is wrong with its declaration, and shows only once the graph is complete."""

    def conversion(self, fold: Fold, program: Program) -> ConversionRequest | None: ...


class Round:
    def __init__(self, program: Program, fold: Fold, flow: str, view: View, number: int) -> None:
        self.view, self.state, self.number = view, view.state, number
        self.usage, self.nodes = fold.usage, program.nodes
        self.has_mail = any(fold.mail.values())
        self.asked: list[LoggedCall] = []
        self._flow, self._journal = flow, fold.flows[flow]
        self._ended = set(self._journal.ended)

    def has(self, key: str) -> bool:
        return self._step(key) in self._journal.calls

    def call(
        self,
        key: str,
        node: str,
        *,
        name: str | None = None,
        arguments: Any = None,
        item: dict[str, Any] | None = None,
    ) -> LoggedCall:
        """The call with this key, once it has ended. If there is none, it is made."""
        if not self.has(key):
            call = declared_call(self._step(key), name or node, self.nodes[node])
            self.asked.append(LoggedCall(call, arguments, {}, item=item))
        return self.ended(key)

    def ended(self, key: str) -> LoggedCall:
        if (step := self._step(key)) not in self._ended:
            raise Pending
        return self._journal.calls[step]

    def _step(self, key: str) -> str:
        return round_call_id(self._flow, self.number, key)


def round_call_id(flow: str, round: int, key: str) -> str:
    return call_id(flow, f"{round}{key}")


def declared_call(step: str, name: str, node: NodeSpec) -> Call:
    return Call(
        step=step,
        node=name,
        kind=node.kind,
        pool=node.pool,
        effect=node.effect if isinstance(node, WorkSpec) else "none",
        declared=node.name,
        deferred=node.deferred,
        yields_to=node.yields_to,
    )


def next_in_rounds(
    program: Program, node: RoundsSpec, fold: Fold, due: Due
) -> tuple[CallsRequest | CollectRequest, View]:
    """What to log, and what the flow sees then. It may run validators, and the keys of limits."""
    journal, view = fold.flows[due.step], fold.view(fold.steps[due.step])
    assert view
    round = Round(program, fold, due.step, view, journal.round)
    payload: dict[str, Any] = {}
    begins: dict[str, Any] = {}
    with suppress(Pending):
        ending = node.plan(round) if journal.round else NextRound([])
        if fold.steps[
            due.step
        ].calls:  # the plan no longer wants one, which has to end all the same
            raise Pending
        if not isinstance(ending, NextRound):
            patch = program.schema.patch(ending, view.state, program.max_value)
            return CollectRequest(fold.run.id, {"patch": patch} if patch else {}, due, True), view
        mail = fold.mail.get(node.mailbox, ())
        state, payload = _changed(program, view.state, ending, mail)
        round = Round(program, fold, due.step, view._replace(state=state), journal.round + 1)
        begins = {"round": round.number} | (
            {"mailbox": node.mailbox, "taken": len(mail)} if mail else {}
        )
        node.plan(round)
        raise AssertionError("a round begins with a call")
    made = list(_made(program, round, journal.returns, payload))
    breaks = set(fold.breakpoints)
    pause = next((call.node for call in made if {call.node, call.declared} & breaks), None)
    calls = Calls(view.seq, made, pause=pause, **begins)
    seen = round.asked[0].seen_from(round.view) if len(made) == 1 else round.view
    return CallsRequest(fold.run.id, payload or None, due, calls), seen


def _changed(
    program: Program, state: dict[str, Any], ending: NextRound, mail: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The next round's state, and the payload that leads to it. It leaves out unfit signals."""
    changes: list[Any] = []
    patch: Patch = []
    for change in ending.changes:
        if isinstance(change, LoggedCall):
            part, logged = change.patch, change.call.step
        else:
            if program.schema.is_entangled:
                announce(program.validators)
            part = program.schema.patch(change, state, program.max_value)
        if part:
            changes.append(logged if isinstance(change, LoggedCall) else part)
            patch += part
    state = apply(state, [patch])
    # Each part has been checked by itself, so this asks only about the user's own fields.
    own = [change for change in patch if change[1] not in ending.checked]
    if (own or program.schema.is_entangled) and (flaw := program.flaw(state, own)):
        why = f"the changes of its calls do not fit the state together: {flaw.why}"
        raise RoutingFailed(why, flaw.traceback)
    problems = []
    for seq, signal in mail:
        if flaw := program.flaw(later := apply(state, [signal]), signal):
            problems.append(flaw.why.removeprefix("the stored state: "))
        else:
            state = later
            changes.append(seq)
    payload = {"changes": changes, "problem": clean_text("; ".join(problems))}
    return state, {name: part for name, part in payload.items() if part}


def _made(
    program: Program, round: Round, schemas: dict[str, Any], payload: dict[str, Any]
) -> Iterator[Call]:
    """The records of the round's new calls. What may be personal goes into `payload`."""
    for asked in round.asked:
        call, said = asked.call, {"arguments": asked.arguments, "item": asked.item}
        node, options = program.nodes[call.declared or ""], dict[str, Any]()
        if isinstance(node, WaitSpec):
            schema = returns(node.answer, node.name).json_schema
            said["returns"] = None if schema == schemas.get(call.node) else schema
        elif isinstance(node, WorkSpec):
            view = asked.seen_from(round.view)
            options["lanes"] = program.lanes(
                call.node, call.pool, view, strict=True, alias=node.name
            )
        options["tell"] = bool(program.hook) and call.kind in ("tool", "child")
        if said := {name: part for name, part in said.items() if part is not None}:
            payload.setdefault("calls", {})[call.step] = said
        yield replace(call, **options)
