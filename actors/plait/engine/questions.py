"""Opening a question: with the signal that came early for its key, and with word to the hooks."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from plait.dispatch.connection import Connection
from plait.graph.program import Program
from plait.machine.fold import Fold
from plait.protocol.errors import InvalidValue
from plait.protocol.events import Data, pack_payload
from plait.protocol.names import ancestors, split_ref
from plait.protocol.requests import QuestionRequest
from plait.protocol.values import clean_text
from plait.store.keyed import kept_signals

Check = Callable[[Any], Awaitable[dict[str, Any]]]
"""Gives the content of the answer that has this value, or raises `InvalidValue`."""


async def open_question(
    connection: Connection, program: Program, request: QuestionRequest, name: str, check: Check
) -> None:
    question, run, step = request.question, request.run, request.due.step
    allow = question.allow
    if question.again:
        fold = await connection.cache.fold(run, request.due.read)
        if step in fold.keys:
            allow = fold.steps[step].allow
            request = replace(request, payload={**(request.payload or {}), "key": fold.keys[step]})
    elif not (question.sleep or question.mailbox):
        request = replace(request, notify=await _with_a_hook(connection, program, run))
    while True:
        complete = await _with_early_signals(connection, request, name, allow, check)
        if (await connection.store.append(complete)).refusal != "overtaken":
            return


async def _with_a_hook(connection: Connection, program: Program, run: str) -> list[str]:
    """The run, and those above it, if they have `on_wait`.

    A parked parent keeps its old shape through a deploy, so the one loaded last counts too.
    """
    store, found = connection.store, [run] if program.on_wait else []
    if above := ancestors(run):
        rows, latest = await store.runs(above), await store.shapes.latest()
        for row in (rows[each] for each in above if each in rows):
            keys = {row.shape, latest.get((row.graph, row.version), row.shape)}
            if any(["on_wait" in await store.shapes.read(key) for key in keys]):
                found.append(row.id)
    return found


async def _with_early_signals(
    connection: Connection,
    request: QuestionRequest,
    name: str,
    allow: list[str] | None,
    check: Check,
) -> QuestionRequest:
    """It picks them up in order, until one fits."""
    payload = dict(request.payload or {})
    if "key" not in payload:
        return request
    seen = await kept_signals(connection.store.database, request.run, payload["key"])
    holders = {request.run, *ancestors(request.run)}
    pickups, answer = [], b""
    for seq, holder in sorted((seq, split_ref(ref)[0]) for ref, seq in seen.items()):
        if holder not in holders:
            continue
        if signal := _kept(await connection.cache.fold(holder, seq), seq, name):
            pickups.append((holder, seq))
            try:
                content = await _answer(signal, allow, check)
                answer = pack_payload(content, connection.store.random(16))
                break
            except InvalidValue as why:
                payload["problem"] = clean_text(str(why))
    return replace(request, payload=payload, seen=seen, pickups=pickups, answer=answer)


def _kept(fold: Fold, seq: int, name: str) -> Data | None:
    sent_to, signal = fold.early.get(str(seq), (None, None))
    return signal if sent_to == name else None


async def _answer(signal: Data, allow: list[str] | None, check: Check) -> Data:
    if allow is not None and not set(allow) & set(signal.get("roles", ())):
        raise InvalidValue(f"it came without the role {' or '.join(allow)}")
    # Its `id` has been counted where it was kept.
    said = {name: part for name, part in signal.items() if name not in ("value", "id")}
    return said | await check(signal["value"])
