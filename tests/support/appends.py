"""Appends as the roles would make them, for tests of the log alone."""

from typing import Any

from plait.protocol.events import Event
from plait.protocol.requests import Append
from plait.store.store import Store


def start(run: str = "r", **payload: Any) -> Append:
    data = {"graph": "g", "version": "1", "shape": "s", "nonce": f"nonce of {run}"}
    return Append(run, "start", None, data, {"input": {"n": 0}, "defaults": {}, **payload})


def decision(number: int, read: int, *moves: dict[str, Any], run: str = "r") -> Append:
    return Append(run, "decision", None, {"number": number, "read": read, "moves": list(moves)})


def schedule(step: str = "1", kind: str = "tool") -> dict[str, Any]:
    return {"do": "step", "step": step, "node": "pay", "kind": kind, "queue": "q", "edge": "1"}


def again(at: float = 0.0) -> dict[str, Any]:
    return {"do": "again", "of": "1", "node": "pay", "queue": "q", "at": at}


def claim(turn: int = 1, run: str = "r", step: str = "1") -> Append:
    return Append(run, "claim", step, {"effect": "once"}, None, {"turn": turn, "read": 2})


def outcome(result: str = "success", turn: int = 1, step: str = "1", n: int = 1) -> Append:
    payload = {"patch": [["replace", "n", n]]} if result == "success" else None
    needs = {"node": "pay", "attempt": turn}
    return Append("r", "outcome", step, {"turn": turn, "result": result}, payload, needs)


def signal(run: str = "r", value: Any = 0, **needs: Any) -> Append:
    payload = {"patch": [["replace", "n", value]]}
    return Append(run, "signal", None, {}, payload, {"node": "inbox", **needs})


async def accept(log: Store, *appends: Append) -> Event:
    """Append each, and return the last event."""
    receipts = await log.append_all(appends)
    assert [receipt.refusal for receipt in receipts] == [None] * len(appends)
    assert receipts[-1].event
    return receipts[-1].event


async def refusal(log: Store, append: Append) -> str | None:
    before = await events(log, append.run)
    receipt = await log.append(append)
    assert await events(log, append.run) == before
    return receipt.refusal


async def events(log: Store, run: str = "r") -> list[Event]:
    return [event async for event in log.events(run)]
