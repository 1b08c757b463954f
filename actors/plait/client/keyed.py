"""A signal with a key: it answers the open wait that has the key, or is kept for it."""

import json
from dataclasses import replace

from plait.client.patches import checked_patch
from plait.client.session import Session
from plait.client.signals import OutgoingSignal, answer
from plait.graph.plain import plain_data
from plait.machine.rows import RunRow
from plait.protocol.errors import InvalidValue, NotWaiting
from plait.protocol.files import without_ids
from plait.protocol.names import SEPARATOR, short_digest
from plait.protocol.requests import KeepRequest
from plait.protocol.shape import Shape, answer_update, has_flow
from plait.store.keyed import open_waits


async def send(session: Session, run_id: str, signal: OutgoingSignal) -> None:
    key = signal.key
    assert key is not None
    run = await session.row(run_id)
    content = plain_data({"value": signal.value}, "the answer", session.settings.max_value)
    if signal.id is None:  # a webhook that is delivered again says the same again
        said = json.dumps([key, without_ids(content), sorted(signal.roles)], sort_keys=True)
        signal = replace(signal, id=short_digest(said))
    below, closed = run.id + SEPARATOR, set[tuple[str, int]]()
    while True:
        waits = await open_waits(session.store.database, run.id, key)
        for ref, seq, step in waits:
            if step.node == signal.name and ref.startswith(below) and (ref, seq) not in closed:
                receipt = await answer(session, run.id, signal, ref.removeprefix(below))
                if receipt.refusal != "not_waiting":
                    return signal.explain(run.id, receipt)
                closed.add((ref, seq))  # it has just been answered, or is past its deadline
        await _check_early(session, run, signal)
        payload, once = signal.stamped(run.id, run.id, content)
        seen = {ref: seq for ref, seq, _ in waits}
        [receipt] = await session.write(KeepRequest(run.id, payload, signal.name, once, seen))
        if receipt.refusal != "overtaken":
            return signal.explain(run.id, receipt)


async def _check_early(session: Session, run: RunRow, signal: OutgoingSignal) -> None:
    """Refuse at once what no wait could ever take, as far as the graphs' shapes show that."""
    name, (shapes, complete) = signal.name, await _shapes(session, run)
    named = [shape for shape in shapes if name in shape["nodes"]]
    keyed = [shape for shape in named if "keyed" in shape["nodes"][name]]
    if len(keyed) == 1 and "into" in (node := keyed[0]["nodes"][name]):
        checked_patch(keyed[0], answer_update(node, signal.value), session.settings.max_value)
    if keyed:
        return
    declared = any("wait" in shape["nodes"][name] for shape in named)
    if declared or await _asked_without_key(session, run, name):
        raise InvalidValue(f"The wait {name!r} has no key. Send the signal without key= (--key).")
    if complete and not any(map(has_flow, shapes)):  # a flow may yet ask under any name
        names = {repr(n) for each in shapes for n, node in each["nodes"].items() if "keyed" in node}
        raise NotWaiting(
            f"Run {run.id!r} has no keyed wait named {name!r}. "
            f"Its keyed waits: {', '.join(sorted(names)) or 'none'}."
        )


async def _shapes(session: Session, run: RunRow) -> tuple[list[Shape], bool]:
    """The newest of the run's version, and of each version of the children that it can have.

    And whether that is all of them: no worker may have loaded a child yet.
    """
    store = session.store.shapes
    newest = await store.latest()
    shapes = [await store.read(newest.get((run.graph, run.version), run.shape))]
    graphs = set[str]()
    for shape in shapes:
        new = {node["graph"] for node in shape["nodes"].values() if "graph" in node} - graphs
        graphs |= new
        shapes += [await store.read(key) for (graph, _), key in newest.items() if graph in new]
    return shapes, graphs <= {graph for graph, _ in newest}


async def _asked_without_key(session: Session, run: RunRow, name: str) -> bool:
    """Whether a flow of the run is waiting for that name, with no key."""
    if name not in run.opened:
        return False
    fold = await session.connection.cache.fold(run.id, run.seq)
    asked = (step for step in fold.steps.values() if step.node == name and step.asked)
    return next((not step.keyed for step in asked), False)
