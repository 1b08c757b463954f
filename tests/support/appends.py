"""Requests as the roles would make them, for tests of the store alone."""

from typing import Any

from plait.protocol.events import Event
from plait.protocol.moves import AgainMove, Move, StepMove
from plait.protocol.records import Decision, Order, Outcome, Question, Start
from plait.protocol.requests import (
    CancelRequest,
    ClaimRequest,
    DecisionRequest,
    Due,
    LogRequest,
    OrderRequest,
    OutcomeRequest,
    QuestionRequest,
    SignalRequest,
    StartRequest,
)
from plait.store.store import Store


def start(run: str = "r", **payload: Any) -> StartRequest:
    record = Start(graph="g", version="1", shape="s", nonce=f"nonce of {run}")
    return StartRequest(run, {"input": {"n": 0}, "defaults": {}, **payload}, record)


def decision(number: int, read: int, *moves: Move, run: str = "r") -> DecisionRequest:
    return DecisionRequest(run, None, Decision(number, read, list(moves)))


def schedule(step: str = "1", kind="tool", **more: Any) -> StepMove:
    return StepMove(step=step, node="pay", kind=kind, queue="q", edge="1", **more)


def again(at: float = 0.0) -> AgainMove:
    return AgainMove("1", "pay", "q", at)


def claim(turn: int = 1, run: str = "r", step: str = "1") -> ClaimRequest:
    return ClaimRequest(run, None, Due(step, turn, read=2), "once")


def outcome(result="success", turn: int = 1, step: str = "1", n: int = 1) -> OutcomeRequest:
    payload = {"patch": [["replace", "n", n]]} if result == "success" else None
    return OutcomeRequest("r", payload, step, "pay", turn, Outcome(turn, result))


def question(run: str = "r", **said: Any) -> QuestionRequest:
    return QuestionRequest(run, None, Due("1", 1, read=2), Question(**said))


def signal(run: str = "r", value: Any = 0, once: str | None = None) -> SignalRequest:
    return SignalRequest(run, {"patch": [["replace", "n", value]]}, "inbox", once)


def order(what: Order) -> OrderRequest:
    return OrderRequest("r", None, what)


def cancel() -> CancelRequest:
    return CancelRequest("r", None)


def commit(log: Store, *requests: LogRequest, **options: Any):
    return log.commit(log.propose(*requests, **options))


async def accept(log: Store, *requests: LogRequest) -> Event:
    """Commit each, and return the last event."""
    receipts = await commit(log, *requests)
    assert [receipt.refusal for receipt in receipts] == [None] * len(requests)
    assert receipts[-1].event
    return receipts[-1].event


async def refusal(log: Store, request: LogRequest) -> str | None:
    before = await events(log, request.run)
    receipt = await log.append(request)
    assert await events(log, request.run) == before
    return receipt.refusal


async def events(log: Store, run: str = "r") -> list[Event]:
    return [event async for event in log.events(run)]
