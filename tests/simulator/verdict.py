"""What must hold at the end of a simulation, between the log and the outside world."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator

from plait.admin.doctor import examine_all
from plait.machine.fold import fold
from plait.protocol.events import Event
from plait.protocol.names import UNDO, step_key
from plait.store.reports import all_runs
from plait.store.store import Store
from tests.simulator.killers import MOST_DEATHS, Killer
from tests.simulator.people import People
from tests.simulator.world import Call, World


async def faults(log: Store, world: World, people: People) -> AsyncIterator[str]:
    for finding in await examine_all(log):
        yield f"{finding.run}, event {finding.seq}: {finding.problem}"
    for wrong in world.wrongs:
        yield wrong
    logged: set[Call] = set()
    signals: Counter[tuple[str, str]] = Counter()
    async for run in all_runs(log):
        events = [event async for event in log.events(run)]
        folded = fold(run, events)
        forked = max((event.seq for event in events if event.type == "fork"), default=0)
        nodes = (await log.shapes.read(folded.run.shape))["nodes"] | _calls(events)
        for event in events[forked:]:
            node, key = (
                nodes.get(event.node, {}),
                Call(event.node, step_key(folded.run.nonce, event.step or "")),
            )
            succeeded = event.data.get("result") == "success" or event.data.get("happened")
            if succeeded and node["effect"] != "none":
                logged.add(key)
                undoable = f"{event.node}.undo" in nodes and not event.step.endswith(UNDO)
                owed = undoable and folded.run.undo and not folded.run.undo_failed
                # Before a restore, it may have been made and undone under another key.
                if world.undone[key] > 1 or (
                    owed and not world.undone[key] and not world.forgotten
                ):
                    yield f"{run}: step {event.step} was undone {world.undone[key]} times"
            if event.type == "stall" and "kills or blocks" not in event.payload["reason"]:
                yield f"{run} stalled: {event.payload['reason']}"
            if "nothing will finish" in event.payload.get("error", ""):
                yield f"{run}: the flow at step {event.step} was left with no call to await"
            if event.type in ("answer", "signal"):
                signals[run, event.payload.get("id", "")] += 1
        if folded.run.paused:  # with its failed parent: a repeat that is held will settle these
            held = (
                Call(step.node, step_key(folded.run.nonce, id))
                for id, step in folded.steps.items()
                if step.unsure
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
        if world.effects[key] != (key in logged or key in world.forgotten):
            told = "a success" if key in logged else "no success"
            yield f"the effect {key} happened {world.effects[key]} times, and the log has {told}"
    for (run, node), calls in world.deeds.items():
        if len(calls) > 1:
            yield f"{run}: {node} had its effect {len(calls)} times: {calls}"
    for (key, attempt), count in world.bodies.items():
        if count > 1:
            yield f"attempt {attempt} of {key} ran {count} times"
    for signal in people.signals:
        if signals[signal] != 1:
            yield f"the signal {signal} was accepted, and is logged {signals[signal]} times"


def _calls(events: list[Event]) -> dict[str, dict]:
    """What a shape would say of the calls of flows, if they were nodes."""
    calls = [call for event in events if event.type == "calls" for call in event.record.calls]
    undos = {f"{call.node}.undo": {"effect": "once"} for call in calls if call.undoable}
    return {call.node: {"effect": call.effect} for call in calls} | undos


def unlogged_results(world: World, events: list[Event]) -> Iterator[str]:
    """Call it while the processes live. One that stayed up has logged what its tools returned."""
    successes = (each for each in events if each.data.get("result") == "success")
    logged = {(each.run, each.step, each.attempt) for each in successes}
    for attempt, process in world.returned.items():
        if attempt not in logged and not process.dead and not process.draining:
            yield f"the attempt {attempt} returned in {process.name}, which never logged it"


def harm_done(killer: Killer, events: list[Event]) -> Iterator[str]:
    """It holds only if nothing else went wrong meanwhile."""
    if len(killer.victims) > MOST_DEATHS:
        yield f"the killer was not found within {MOST_DEATHS} deaths"
    if killer.step is None:
        return
    acting, at_first = set(), {killer.step}
    for event in events:
        step, turn = (event.run, event.step), (event.run, event.step, event.data.get("turn"))
        if event.type == "claim" and event.data.get("effect", "none") != "none":
            acting.add(turn)
        elif "died" in event.data and turn in acting:
            if [event.data["worker"]] == killer.victims[:1]:
                at_first.add(step)
            elif step not in at_first:
                yield f"the tool of {step} was lost with {event.data['worker']}, at a later death"
