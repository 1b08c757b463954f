"""Turning a signal into a request: which run and step it is for, and the patch that it makes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Final

from msgspec.structs import replace

from plait.client.patches import check_with_code, checked_patch, checked_result
from plait.client.session import Session, attributed
from plait.graph.plain import plain_data
from plait.machine.batch import Receipt
from plait.machine.journal import LoggedCall
from plait.machine.rows import RunRow
from plait.protocol.errors import AmbiguousWait, InvalidValue, NotAllowed, NotWaiting
from plait.protocol.events import Data
from plait.protocol.names import SEPARATOR, check_name, flow_of, short_digest, split_ref, step_ref
from plait.protocol.requests import AnswerRequest, SignalRequest
from plait.protocol.shape import NodeShape, Shape, answer_update, has_flow

_ASKED: Final = NodeShape(kind="wait", pool="", queue="", effect="none", wait="question")
"""Stands for a question that a flow has asked, and that is no node of the graph."""


@dataclass
class OutgoingSignal:
    name: str
    value: Any
    step: str | None = None
    id: str | None = None
    by: str | None = None
    reason: str | None = None
    roles: Collection[str] = ()
    key: str | None = None

    def __post_init__(self) -> None:
        check_name(self.name, "A wait's name")
        self.roles = [self.roles] if isinstance(self.roles, str) else list(self.roles)
        for what, text in ("step", self.step), ("A signal's id", self.id):
            if text is not None:
                check_name(text, what)
        for role in self.roles:
            check_name(role, "A role")
        if self.key is not None and self.step is not None:
            raise InvalidValue(
                "Give either key= or step=, not both: each says which wait is meant."
            )

    def request(
        self,
        sent_to: str,
        run: str,
        shape: Shape,
        step: str | None,
        limit: int,
        call: LoggedCall | None = None,
    ) -> AnswerRequest | SignalRequest:
        node = _ASKED if call else shape["nodes"][self.name]
        content: dict[str, Any] = {}
        if call:
            content["value"] = checked_result(call, self.value, self.name, limit)
        elif "into" in node:
            content["patch"] = checked_patch(shape, answer_update(node, self.value), limit)
        else:
            content |= plain_data({"value": self.value}, "the answer", limit)
        payload, once = self.stamped(sent_to, run, content)
        if "mailbox" in node and self.step is None:
            return SignalRequest(run, payload, self.name, once)
        return AnswerRequest(run, payload, step, self.name, [*self.roles], once)

    def stamped(self, sent_to: str, run: str, given: Data) -> tuple[Data, str | None]:
        """The whole payload, and the mark by which it counts once."""
        content: dict[str, Any] = {"roles": self.roles, **given} if self.roles else {**given}
        if self.key is not None:
            content["key"] = self.key
        once = None
        if self.id is not None:
            content["id"] = self.id
            if sent_to != run:  # so that the mark follows from the event
                content["sent_to"] = sent_to
            once = step_ref(sent_to, short_digest(self.name, self.id))
        return attributed(self.by, self.reason, **content), once

    def explain(self, run: str, receipt: Receipt) -> None:
        if receipt.refusal == "not_allowed":
            raise NotAllowed(
                f"{self.name!r} may be answered only by the roles in its allow=, which "
                f"`plait show` lists. Give one with roles= (--role)."
            )
        if receipt.refusal == "not_waiting":
            raise NotWaiting(
                f"Run {run!r} is not waiting for {self.name!r}"
                f"{f' at step {self.step}' if self.step else ''}: it was answered, timed out or "
                "has not been asked, or the run has ended. `plait show` tells what it waits for."
            )


async def send(session: Session, run_id: str, signal: OutgoingSignal) -> None:
    run, shape, step = await _target(session, await session.row(run_id), signal)
    if signal.step is None and await _is_keyed(session, run, shape["nodes"][signal.name], step):
        raise InvalidValue(f"The wait {signal.name!r} has a key. Say which with key= (--key).")
    receipt = await _write(session, run_id, run, shape, step, signal)
    if (
        receipt.refusal == "not_waiting"
        and signal.step is None
        and step is None
        and await _asked(session, run_id, signal) > 1
    ):
        raise AmbiguousWait(
            f"{signal.name!r} has been asked more than once in run {run_id!r}, so say which "
            "question you mean with step= (--step), or key= (--key) if it has one. The snapshot's "
            "waits have their steps."
        )
    signal.explain(run_id, receipt)


async def answer(session: Session, run_id: str, signal: OutgoingSignal, step: str) -> Receipt:
    """Answer the question that was found at this step, which may be a descendant's."""
    owner, step = split_ref(step_ref(run_id, step))
    run = await session.row(owner)
    if (shape := await shape_with(session, run, signal.name)) is None:  # it has just migrated
        return Receipt(None, "not_waiting")
    return await _write(session, run_id, run, shape, step, signal)


async def _is_keyed(session: Session, run: RunRow, node: NodeShape, step: str | None) -> bool:
    if step and flow_of(step):
        return step in (await session.connection.cache.fold(run.id, run.seq)).keys
    return "keyed" in node


async def _write(
    session: Session,
    sent_to: str,
    run: RunRow,
    shape: Shape,
    step: str | None,
    signal: OutgoingSignal,
) -> Receipt:
    call = None
    if step and not flow_of(step) and "called" in shape["nodes"][signal.name]:
        step = (await session.connection.cache.fold(run.id, run.seq)).current_id(step)
    if step and flow_of(step):
        call = (await session.connection.cache.fold(run.id, run.seq)).flows.call(step)
        if not (call and (call.call.kind, call.call.node) == ("wait", signal.name)):
            call = step = None  # so that the log refuses it, unless it is a repeat
    request = signal.request(sent_to, run.id, shape, step, session.settings.max_value, call)
    checked = await check_with_code(session, run, (request.payload or {}).get("patch"), step)
    if (call or not checked) and isinstance(request, AnswerRequest):
        request = replace(request, unchecked=True)
    return (await session.write(request))[0]


async def _target(
    session: Session, run: RunRow, signal: OutgoingSignal
) -> tuple[RunRow, Shape, str | None]:
    """A question that is not open, or is ambiguous, gets no step, and so is refused by the log.

    That is left to the log because only it can tell that the signal is a repeat of one it took.
    """
    if signal.step is not None:
        owner, step = split_ref(step_ref(run.id, signal.step))
        found = (await session.store.runs([owner])).get(owner) if owner != run.id else run
        if found and (shape := await shape_with(session, found, signal.name)):
            return found, shape, step
    own = await shape_with(session, run, signal.name)
    if own and "mailbox" in own["nodes"][signal.name]:
        return run, own, None
    family = await _family(session, run)
    owners = [(each, s) for each in family if (s := await shape_with(session, each, signal.name))]
    if not owners:
        raise no_such_wait(run.id, signal.name, await session.store.shapes.read(run.shape))
    mailboxes = [o for o in owners if "mailbox" in o[1]["nodes"][signal.name] and not o[0].end]
    if len(mailboxes) > 1:
        children = ", ".join(each.id for each, _ in mailboxes[:5])
        raise AmbiguousWait(
            f"Several children have the mailbox {signal.name!r}. Signal one: {children}"
        )
    if mailboxes:
        return *mailboxes[0], None
    if signal.step is None and sum(each.opened.get(signal.name, 0) for each in family) == 1:
        for each, shape in owners:
            if signal.name in each.opened:
                return each, shape, await _first_question(session, each, signal.name)
    return *owners[0], None


async def _first_question(session: Session, run: RunRow, name: str) -> str | None:
    """The open question of this name, if it was already open when `run` was read."""
    for owner, step in await session.store.open_steps(run.id):
        if (owner, step.node, step.phase) == (run.id, name, "waiting") and step.asked <= run.seq:
            return step.id
    return None


async def _family(session: Session, run: RunRow) -> list[RunRow]:
    shape = await session.store.shapes.read(run.shape)
    has_children = any(node["kind"] == "child" for node in shape["nodes"].values())
    return [run, *(await session.store.descendants(run.id) if has_children else ())]


async def _asked(session: Session, run_id: str, signal: OutgoingSignal) -> int:
    family = await _family(session, await session.row(run_id))
    return sum(each.opened.get(signal.name, 0) for each in family if not family[0].end)


async def shape_with(session: Session, run: RunRow, name: str) -> Shape | None:
    """The run's shape if it has this wait; else the newest, to which it may have been added."""
    shapes = session.store.shapes
    shape = await shapes.read(run.shape)
    declared = name in shape["nodes"] and takes_signals(shape["nodes"][name])
    if not declared and name in run.opened and has_flow(shape):
        return {**shape, "nodes": {**shape["nodes"], name: _ASKED}}
    if name not in shape["nodes"] and SEPARATOR not in run.id:
        shape = await shapes.current(run.graph, run.version)
    return shape if name in shape["nodes"] and takes_signals(shape["nodes"][name]) else None


def takes_signals(node: NodeShape) -> bool:
    return node.get("wait") == "question" or ("mailbox" in node and "into" in node)


def no_such_wait(run: str, name: str, shape: Shape) -> NotWaiting:
    names = [repr(each) for each, node in shape["nodes"].items() if takes_signals(node)]
    if has_flow(shape):
        return NotWaiting(
            f"Run {run!r} has not asked {name!r}. `plait show` tells what it waits for."
        )
    return NotWaiting(
        f"Run {run!r} has no wait named {name!r}. Its waits: {', '.join(names) or 'none'}."
    )
