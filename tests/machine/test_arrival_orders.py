"""The pure core, with no I/O, over random graphs and random orders of arrival."""

import tracemalloc
from itertools import count
from random import Random
from typing import Annotated

from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from plait import END, START, Graph, add, append, local, merge
from plait.graph.graph import programs_of
from plait.machine.batch import Batch
from plait.machine.checkpoint import pack_checkpoint, read_checkpoint
from plait.machine.decide import decide
from plait.machine.fold import Fold, fold
from plait.protocol.events import pack_payload, read_event
from plait.protocol.records import Outcome, Start
from plait.protocol.requests import ClaimRequest, Due, Entry, OutcomeRequest, StartRequest
from tests.support.graphs import note


class Wide(BaseModel):
    count: Annotated[int, add] = 0
    notes: Annotated[list[str], append] = []
    last: Annotated[dict[str, str], merge] = {}
    scratch: Annotated[str, local] = ""


def blocks(races):
    """A block is a list of parts. A part is a step, a handled failure, a fork or a map."""
    first = st.booleans() if races else st.just(False)

    def grow(block):
        fork = st.tuples(st.just("fork"), st.lists(block, min_size=1, max_size=3), first)
        each = st.tuples(
            st.just("map"), block, first, st.integers(0, 3), st.sampled_from([None, 1, 2])
        )
        return st.lists(leaf | fork | each, min_size=1, max_size=2)

    leaf = st.sampled_from([("step",), ("fails",)])
    return grow(st.recursive(st.lists(leaf, max_size=2), grow, max_leaves=5))


def build(block):
    """The program, and the notes that it leaves if it has no race, worked out without the core."""
    graph, numbers = Graph("random", Wide), count()

    def node(prefix="n", **options):
        return note(graph, f"{prefix}{next(numbers)}", **options)

    def lay(block):
        first = last = node()
        notes = [first]
        for kind, *details in block:
            after = node()
            if kind == "step":
                graph.edge(last, after)
            elif kind == "fails":
                graph.chain(last, node("fails", on_error=after), after)
            else:
                strands = [lay(each) for each in (details[0] if kind == "fork" else details[:1])]
                starts, options = [s[0] for s in strands], {"join": after, "first": details[1]}
                for _, end, own in strands:
                    graph.edge(end, after)
                    notes += own * (1 if kind == "fork" else details[2])
                if kind == "fork":
                    graph.fork(last, to=starts, **options)
                else:
                    options["concurrency"] = details[3]
                    graph.map(last, over=lambda s, n=details[2]: range(n), to=starts[0], **options)
            notes.append(last := after)
        return first, last, notes

    first, last, notes = lay(block)
    graph.edge(START, first)
    graph.edge(last, END)
    return programs_of([graph])[0], notes


class World:
    """A fake log, router and workers around the real core."""

    def __init__(self, program, **input):
        self.program, self.batch, self.fold, self.events = program, Batch(1.0), Fold("r"), []
        start = Start(graph="random", version="1", shape=program.fingerprint, nonce="n")
        payload = {"input": input, "defaults": program.schema.first(input)[1]}
        self.append(StartRequest("r", payload, start))

    def append(self, request):
        self.batch.add(Entry(request, "", 0, pack_payload(request.payload, b"salt")))
        for event, _ in self.batch.events[len(self.events) :]:
            self.events.append(
                read_event("r", event.seq, event.envelope_bytes, event.payload_bytes)
            )
            self.fold.apply(self.events[-1])

    def work(self, step):
        if step.phase == "ready":
            due = Due(step.id, step.turn, self.fold.run.seq)
            return self.append(ClaimRequest("r", None, due, "none"))
        result, payload = "fail", {"error": "no"}
        if not step.node.startswith("fails"):
            patch = [["append", "notes", [step.node]], ["replace", "scratch", step.id]]
            if view := self.fold.view(step):  # a loser has none after a reload
                seen = f"{step.id} {view.item} {view.state['scratch']} {view.state['count']}"
                patch += [["add", "count", 1], ["merge", "last", {"any": seen, step.id: seen}]]
            result, payload = "success", {"patch": patch}
        outcome = Outcome(step.turn, result)
        self.append(OutcomeRequest("r", payload, step.id, step.node, step.attempt, outcome))

    def play(self, random, reloads):
        """Outcomes land at any time, also between the making of a decision and its append."""
        made = None
        while True:
            steps = [s for s in self.fold.steps.values() if s.phase in ("ready", "claimed")]
            routing = made or self.fold.run.unrouted
            if not steps and not routing:
                return self
            if steps and (not routing or random.random() < 0.6):
                self.work(random.choice(steps))
            elif made:
                made = self.append(made)
            else:
                made = decide(self.fold, self.program, 1.0)
            if random.random() < reloads:
                self.fold = read_checkpoint(pack_checkpoint(self.fold))


def check_history(world, random):
    assert world.fold.run.status == "completed" and not world.fold.steps
    cut = random.randint(1, len(world.events))
    resumed = read_checkpoint(pack_checkpoint(fold("r", world.events[:cut])))
    for event in world.events[cut:]:
        resumed.apply(event)
    for other in (fold("r", world.events), resumed):
        assert pack_checkpoint(other) == pack_checkpoint(world.fold)
    assert world.batch.runs["r"].run == world.fold.run


@given(blocks(races=False), st.integers())
def test_joined_state_is_the_same_in_every_order_and_from_any_checkpoint(block, seed):
    (program, notes), random = build(block), Random(seed)
    worlds = [World(program).play(random, reloads) for reloads in (0, 0, 0.1)]
    for world in worlds:
        check_history(world, random)
        assert world.fold.state["notes"] == notes
        assert repr(world.fold.state) == repr(worlds[0].fold.state)


@given(blocks(races=True), st.integers())
def test_races_end_and_fold_the_same_from_any_checkpoint(block, seed):
    random = Random(seed)
    check_history(World(build(block)[0]).play(random, 0.05), random)


def test_a_loser_that_fails_after_the_winner_has_finished_does_not_fail_the_run():
    graph = Graph("random", Wide)
    graph.fork(START, to=[note(graph, "wins"), note(graph, "fails")], join=END, first=True)
    graph.edge("wins", END)
    graph.edge("fails", END)
    world = World(programs_of([graph])[0])
    while decision := decide(world.fold, world.program, 1.0):
        world.append(decision)
    for step in list(world.fold.steps.values()):  # both end before the router looks
        world.work(step)
        world.work(step)
    assert world.play(Random(0), 0).fold.run.status == "completed"


def test_strands_that_have_arrived_hold_no_copy_of_a_long_list():
    graph = Graph("random", Wide)
    graph.map(START, over=lambda: range(100), to=note(graph, "a"), join=END, concurrency=2)
    graph.edge("a", END)
    world = World(programs_of([graph])[0], notes=["old"] * 20_000)
    tracemalloc.start()
    try:
        world.play(Random(0), 0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(world.fold.state["notes"]) == 20_100
    assert peak < 40 * 8 * 20_000  # the pointers of 40 copies, where there are 100 strands
