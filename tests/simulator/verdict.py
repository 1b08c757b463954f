"""What must hold at the end of a simulation, between the log and the outside world."""

from collections import Counter
from collections.abc import AsyncIterator

from plait.audit.doctor import all_runs, examine_all
from plait.core.fold import fold
from plait.core.names import UNDO, step_key
from plait.log.log import Log
from tests.simulator.people import People
from tests.simulator.world import World


async def faults(log: Log, world: World, people: People) -> AsyncIterator[str]:
    for finding in await examine_all(log):
        yield f"{finding.run}, event {finding.seq}: {finding.problem}"
    logged: set[str] = set()
    signals: Counter[tuple[str, str]] = Counter()
    async for run in all_runs(log):
        events = [event async for event in log.events(run)]
        folded = fold(run, events)
        forked = max((event.seq for event in events if event.type == "fork"), default=0)
        shape = await log.shapes.read(folded.run.shape)
        for event in events[forked:]:
            node, key = (
                shape["nodes"].get(event.node, {}),
                step_key(folded.run.nonce, event.step or ""),
            )
            succeeded = event.data.get("result") == "success" or event.data.get("happened")
            if succeeded and node["effect"] != "none":
                logged.add(key)
                undoable = f"{event.node}.undo" in shape["nodes"] and not event.step.endswith(UNDO)
                owed = undoable and folded.run.undo and not folded.run.undo_failed
                if world.undone[key] > 1 or (owed and not world.undone[key]):
                    yield f"{run}: step {event.step} was undone {world.undone[key]} times"
            if event.type in ("answer", "signal"):
                signals[run, event.payload.get("id", "")] += 1
        if folded.run.paused:  # with its failed parent: a repeat that is held will settle these
            held = (
                step_key(folded.run.nonce, id) for id, step in folded.steps.items() if step.unsure
            )
            logged |= {key for key in held if world.effects[key]}
        if run in people.cancelled and folded.run.end != "cancelled":
            yield f"{run}: its cancel was accepted, and it is {folded.run.status}"
        raced = any("first" in move for event in events for move in event.data.get("moves", ()))
        if folded.run.end == "completed" and not raced:
            writers = [n for n in folded.path if n.startswith(("body", "child")) and "." not in n]
            if sorted(folded.state["notes"]) != sorted(writers):
                yield f"{run}: its state has {folded.state['notes']}, and its path {writers}"
    for key in world.effects.keys() | logged:
        if world.effects[key] != (key in logged):
            told = "a success" if key in logged else "no success"
            yield f"the effect {key} happened {world.effects[key]} times, and the log has {told}"
    for (key, attempt), count in world.bodies.items():
        if count > 1:
            yield f"attempt {attempt} of {key} ran {count} times"
    for signal in people.signals:
        if signals[signal] != 1:
            yield f"the signal {signal} was accepted, and is logged {signals[signal]} times"
