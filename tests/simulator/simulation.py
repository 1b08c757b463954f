"""One seed: a storm, then a calm in which every run has to end, then the verdict."""

import asyncio
import hashlib
import logging
from collections import Counter
from contextlib import AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from random import Random

import structlog

from plait import Client, PlaitError, Runtime
from plait.admin.restore import mark_restored
from plait.client.session import session_of
from plait.dispatch.brokers import MemoryBroker
from plait.dispatch.connection import Connection
from plait.machine.rows import RunRow
from plait.protocol.events import Event
from plait.store import sweeps
from plait.store.reports import all_runs
from plait.store.store import Store
from tests.simulator.claims import failing_tasks, idle_claim
from tests.simulator.crowds import crowded_queues, is_crowded
from tests.simulator.fakes import FakeBroker, FakeError, FakeHeartbeat, FakeLink, Servers, Weather
from tests.simulator.flows import flow_settings
from tests.simulator.graphs import Builder
from tests.simulator.killers import LETHAL
from tests.simulator.loop import CURRENT, Process, VirtualLoop
from tests.simulator.people import People
from tests.simulator.verdict import faults, harm_done, unlogged_results
from tests.simulator.world import World

LEASE = 1.0
PATIENCE = 120.0  # of virtual time
LAYOUTS = [
    [None],
    [None, None],
    [["router", "wait"], ["model", "tool", "retrieve", "compute"]],
    [["router"], None],
]
MISHAPS = ["kill", "kill", "freeze", "freeze", "drain", "wipe", "outage", "skew"]
# What a seed has besides, by its remainder.
THEMES = [None, "refusals", None, "restore", None, None, "lethal body", "lethal routing"]


@dataclass
class Result:
    faults: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    mishaps: Counter[str] = field(default_factory=Counter)

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(event.hash for event in self.events)).hexdigest()


def has_flows(seed: int) -> bool:
    return seed // 40 % 3 == 0


def simulate(seed: int) -> Result:
    loop, result, before = VirtualLoop(), Result(), structlog.get_config()
    configured = structlog.is_configured()

    def note_error(_, __, line: dict) -> None:
        drawn = FakeError.__name__ in str(line)
        if not drawn and (not (process := CURRENT.get()) or not process.dead):
            result.faults.append(f"an actor logged an error: {line}")
        raise structlog.DropEvent

    structlog.configure([note_error], structlog.make_filtering_bound_logger(logging.ERROR))
    try:
        theme, flows = THEMES[seed % len(THEMES)], has_flows(seed)
        simulation = _Simulation(loop, Random(seed), result, theme, flows=flows)
        settings = flow_settings(Random(f"caches {seed}")) if flows else nullcontext()
        crowds = crowded_queues(Random(f"crowds {seed}"), result.mishaps)
        with (
            failing_tasks(simulation.servers, simulation.world),
            settings,
            crowds if is_crowded(seed) else nullcontext(),
        ):
            loop.run_until_complete(simulation.run())
    finally:
        loop.close()
        structlog.configure(**before) if configured else structlog.reset_defaults()
    return result


def summarise(seed: int) -> tuple[int, list[str], Counter[str]]:
    try:
        result = simulate(seed)
    except Exception as error:
        return seed, [repr(error)], Counter()
    return seed, result.faults, result.mishaps + Counter(events=len(result.events))


async def _events(log: Store) -> list[Event]:
    return [event async for run in all_runs(log) async for event in log.events(run)]


def _is_busy(run: RunRow) -> bool:
    return run.unrouted if run.paused else run.activity == "running"


class _Simulation:
    def __init__(
        self, loop: VirtualLoop, random: Random, result: Result, theme: str | None, *, flows: bool
    ) -> None:
        self.loop, self.random, self.result, self.theme = loop, random, result, theme
        self.servers, self.world = Servers(loop, random), World(loop, random)
        drawn, depth = random.random(), 1 if theme or flows else random.choice([1, 1, 2])
        versions = "12" if random.random() < 0.15 else "1"
        self.graphs = [
            Builder("g", Random(drawn), self.world, v, flows=flows).build(depth, theme)
            for v in versions
        ]
        self.layout, self.shared_broker = random.choice(LAYOUTS), random.random() < 0.8
        self.committed = asyncio.Event()
        self.processes: list[Process] = []
        self.slots: dict[int, tuple[Process, asyncio.Event]] = {}
        self.world.killer.on_death = self._replace_dead
        # With nothing else amiss, every death and every lost tool is the killer's doing.
        self.killer_alone = theme in ("lethal body", "lethal routing") and random.random() < 0.7

    async def run(self) -> None:
        servers, world, found = self.servers, self.world, self.result.faults
        log = Store(servers.store, "verdict")
        watch = self.loop.spawn(None, idle_claim(servers, world, self.processes, 4 * LEASE))
        for slot in range(len(self.layout)):
            self._replace(slot)
        async with AsyncExitStack() as clients:
            people = People(await self._client(clients), self.graphs, self.random, world)
            await self._begin(people)
            if self.theme == "restore":
                await self._lose_time(people, clients)
            elif not self.killer_alone:
                await self._attend_storm(people)
            self._clear_up(people)
            await self._calm(people)
        if self.theme == "refusals":
            await asyncio.sleep(5 * LEASE)  # a process that is still frozen has results to log
            found += unlogged_results(world, await _events(log))
        if not watch.cancel():
            found.insert(0, watch.result())
        await self._stop_all()
        found += [fault async for fault in faults(log, world, people)]
        self.result.events = await _events(log)
        self.result.mishaps["lethal code"] += len(world.killer.victims)
        if self.killer_alone:
            found += harm_done(world.killer, self.result.events)

    async def _begin(self, people: People) -> None:
        random, servers = self.random, self.servers
        servers.weather = Weather(*(random.choice([0, most]) for most in (0.15, 0.2, 0.05, 0.04)))
        self.world.trouble = random.choice([0, 0.05, 0.2])
        if self.killer_alone:
            self._clear_up(people)
        match self.theme:
            case "lethal body":  # the later runs bring tools that the first death did not touch
                self.world.killer.countdown = random.randrange(2)
                starts = [people.start(f"r{n}", within=0.05 + 1.5 * n) for n in range(4)]
            case "lethal routing":
                starts = [people.start("r0", LETHAL), people.start("r1")]
            case _:
                starts = [people.start(f"r{n}") for n in range(random.randint(1, 2))]
        if self.theme == "refusals":
            servers.weather.bug = random.choice([0, 0.15])
        await asyncio.gather(*starts)

    def _clear_up(self, people: People) -> None:
        self.servers.weather, self.world.trouble, people.meddling = Weather(), 0.0, 0.0

    async def _attend_storm(self, people: People) -> None:
        storm = self.loop.spawn(None, self._storm())
        while not storm.done() and not await people.attend():
            pass
        if not storm.cancel():
            storm.result()

    async def _lose_time(self, people: People, clients: AsyncExitStack) -> None:
        """Take a backup during a storm, and go back to it as the manual says."""
        servers = self.servers

        async def back_up():
            await self._after_commits(int(self.random.random() ** 2 * 12))
            return servers.store.backup(), {*people.cancelled}, [*people.signals], [*people.runs]

        backup = self.loop.spawn(None, back_up())
        await self._attend_storm(people)
        store, people.cancelled, people.signals, people.runs = await backup
        await clients.aclose()
        await self._stop_all()
        servers.store.restore(store)
        self.world.outlive_the_log()
        self.result.mishaps["restore"] += 1
        people.client = await self._client(clients)
        while True:  # the operator repeats the command until it succeeds
            with suppress(PlaitError):
                await mark_restored(session_of(people.client).connection, {})
                break
        self._replace_dead()
        if self.random.random() < 0.3:
            await self._attend_storm(people)

    async def _stop_all(self) -> None:
        for process in self.processes:
            self.loop.kill(process)
        await asyncio.sleep(1)  # what was in flight lands

    async def _client(self, clients: AsyncExitStack) -> Client:
        while True:
            with suppress(PlaitError):
                client = self._connect(Client(), self._process("client"))
                return await clients.enter_async_context(client)

    async def _calm(self, people: People) -> None:
        """Nobody resumes anything. People only answer, resolve, and lift their own pauses."""
        log, give_up = Store(self.servers.store, "calm"), self.loop.time() + PATIENCE
        while True:
            await people.attend()
            runs = await log.find_runs(1000)
            # A fork whose commit ended unknown is a run all the same.
            people.runs += [
                run.id for run in runs if run.id not in people.runs and "::" not in run.id
            ]
            # A child that is paused because its parent has failed stays so.
            busy = [run for run in runs if "in_doubt" in run.tally or _is_busy(run)]
            live = [run for run in runs if run.id in people.runs and run.status != run.end]
            # The doubt of a race's loser in a child that has ended shows in that child alone.
            await people.attend([run.id for run in busy if run.end and "in_doubt" in run.tally])
            if not busy and not live and not await sweeps.holders(log):
                return
            if self.loop.time() > give_up:
                self.result.faults += [
                    f"{run.id} is stuck: {run.status}" for run in live + busy or runs
                ]
                return

    async def _storm(self) -> None:
        random, servers, loop = self.random, self.servers, self.loop
        for _ in range(random.randint(1, 6)):
            await self._after_commits(random.randint(1, 8))
            slot = random.randrange(len(self.layout))
            process, stop = self.slots[slot]
            mishap = random.choice(MISHAPS + ["refuse"] * 12 * (self.theme == "refusals"))
            self.result.mishaps[mishap] += 1
            match mishap:
                case "kill":
                    loop.kill(process)
                    self._replace(slot)
                case "freeze":
                    process.frozen = True
                    loop.outside(random.random() * 3 * LEASE, loop.thaw, process)
                case "drain":
                    process.draining = True
                    stop.set()
                    self._replace(slot)
                case "wipe":
                    servers.wipe_broker()
                case "outage":
                    servers.down_until = loop.time() + random.random() * 1.5 * LEASE
                case "refuse":
                    servers.refusing_until = loop.time() + random.random() * 1.5 * LEASE
                    servers.refused_share = random.choice([0, 0.5, 1])
                case "skew":
                    servers.skew = random.uniform(-0.1, 0.1)
        await asyncio.sleep(random.random())

    async def _after_commits(self, count: int) -> None:
        """So that mishaps fall where things happen: often between a commit and its publish."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1.5 * LEASE):
                for _ in range(count):
                    self.committed.clear()
                    await self.committed.wait()
        await asyncio.sleep(self.random.random() ** 4 / 10)

    def _replace_dead(self) -> None:
        for slot, (process, _) in self.slots.items():
            if process.dead:
                self._replace(slot)

    def _replace(self, slot: int) -> None:
        process, stop = self.slots[slot] = self._process("worker"), asyncio.Event()
        self.loop.spawn(process, self._serve(process, self.layout[slot], stop))

    async def _serve(self, process: Process, roles: list[str] | None, stop: asyncio.Event) -> None:
        options = {
            "concurrency": self.random.choice([1, 2, 8]),
            "drain": self.random.choice([0.1, 2]),
        }
        while not stop.is_set() and not process.dead:
            runtime = self._connect(
                Runtime(*self.graphs, roles=roles, lease=LEASE, **options), process
            )
            runtime._make_lease_keeper = lambda _, runtime=runtime: FakeHeartbeat(
                session_of(runtime).connection, list(runtime._assignment.queues), self.servers
            )
            with suppress(PlaitError, FakeError):
                async with runtime:
                    await stop.wait()
            await asyncio.sleep(0.1)
        process.exited = True

    def _process(self, name: str) -> Process:
        self.processes.append(Process(f"{name}{len(self.processes)}"))
        return self.processes[-1]

    def _connect(self, client: Client, process: Process) -> Client:
        log = Store(FakeLink(self.servers, process), process.name, self.random.randbytes)
        log.hooks.after_commit.append(lambda news: self.committed.set())
        broker = FakeBroker(self.servers, process) if self.shared_broker else MemoryBroker()
        client._make_connection = lambda: Connection(session_of(client).settings, log, broker)
        return client
