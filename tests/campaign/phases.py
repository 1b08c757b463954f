"""The faults. A sleep here is the length of one; everything else waits for a condition."""

import asyncio
import json
import random
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager

from scripts.servers import RABBITMQ
from scripts.servers.native import RabbitMQ
from scripts.servers.programs import locate
from tests.campaign.disk import filled, small_disk
from tests.campaign.fleet import ROLES, Member
from tests.campaign.harm import held_gil, poison, unfenced_gil
from tests.campaign.proxy import Proxy
from tests.campaign.restore import restore
from tests.campaign.stage import LEASE, Stage
from tests.campaign.trial import Fault, Trial
from tests.support.waiting import until

KILLS = 1002  # 167 of each role
BETWEEN_KILLS = 0.14


async def kills(stage: Stage) -> None:
    async with stage.load() as trial:
        for number in stage.times(KILLS, short=24):
            pause = asyncio.create_task(asyncio.sleep(random.uniform(0, 2 * BETWEEN_KILLS)))
            victim = trial.fleet.of(ROLES[number % len(ROLES)])[0]  # the older of the two
            await asyncio.gather(pause, until(lambda victim=victim: victim.ready, timeout=60))
            trial.fleet.kill(victim)
            trial.faults.append(Fault(time.time(), victim))
            trial.fleet.add(victim.role)


async def freezes(stage: Stage) -> None:
    """One worker of each role stops for longer than lease and grace, and must not wake up."""
    async with stage.load(GRACE="1") as trial:
        for _ in stage.times(3):
            others = [random.choice(trial.fleet.of(role)) for role in ROLES if role != "tool"]
            frozen = [await trial.next_payer(), *others]
            async with _frozen(*frozen):
                await asyncio.sleep(3 * LEASE)
            for member in frozen:
                await until(lambda member=member: not member.process.is_alive())
                trial.fleet.replace(member)
            await trial.mended()
            await trial.fleet.ready()


async def long_freezes(stage: Stage, *, honours_keys: bool = True) -> None:
    """A worker with no fence stops just before it pays, until another has made that payment."""
    async with stage.load(honours_keys=honours_keys, fence=False, GRACE="1") as trial:
        for _ in stage.times(3):
            async with _frozen(await trial.next_payer()):
                await trial.catch_up()
            await trial.next_payer()
            await trial.mended()
        calls = trial.bank.lines("calls")
        trial.notes.append(f"{len(calls) - len(set(calls))} calls came again with the same key")


async def ignored_keys(stage: Stage) -> None:
    """The control, which must fail: the same, at a bank that pays whenever it is called."""
    await long_freezes(stage, honours_keys=False)


async def broker_restart(stage: Stage) -> None:
    async with stage.load() as trial:
        for stop in (stage.rabbitmq.crash, stage.rabbitmq.stop)[: len(stage.times(2))]:
            await asyncio.to_thread(stop)
            await asyncio.to_thread(stage.rabbitmq.start)
            await trial.mended()


async def broker_wipe(stage: Stage) -> None:
    async with stage.load() as trial:
        for _ in stage.times(2):
            await asyncio.to_thread(stage.rabbitmq.wipe)
            await trial.mended()


async def broker_alarm(stage: Stage) -> None:
    """A disk alarm, which lasts until a publish has timed out."""
    demand = stage.rabbitmq.control, "set_disk_free_limit"
    async with stage.load() as trial:
        await asyncio.to_thread(*demand, "1000000GB")
        try:
            await _until_logged(trial, "cannot publish")
        finally:
            await asyncio.to_thread(*demand, "50MB")
        await trial.mended()


async def cluster(stage: Stage) -> None:
    """The node that has every connection, and leads every queue, is killed and stays down."""
    with ExitStack() as stack:
        nodes: list[RabbitMQ] = []
        for _ in range(3):
            nodes.append(RabbitMQ(locate(RABBITMQ), joins=nodes[0] if nodes else None))
            stack.callback(nodes[-1].remove)
            await asyncio.to_thread(nodes[-1].start)
        doomed = nodes[-1]
        async with (
            Proxy(*(node.url for node in reversed(nodes))) as balancer,
            stage.load(broker=balancer.url) as trial,
        ):
            listing = "list_queues", "leader", "members", "--formatter=json"
            queues = json.loads(await asyncio.to_thread(doomed.control, *listing))
            assert {(q["leader"], len(q["members"])) for q in queues} == {(doomed.node, 3)}, queues
            await asyncio.to_thread(doomed.crash)
            await trial.mended()


async def postgres_crash(stage: Stage) -> None:
    async with stage.load() as trial:
        for number in stage.times(3):
            await asyncio.to_thread(stage.postgres.crash)
            await asyncio.sleep(number * LEASE)
            await asyncio.to_thread(stage.postgres.start)
            await trial.mended()


async def cuts(stage: Stage) -> None:
    async with _proxied(stage) as (trial, proxies):
        for _ in stage.times(5):
            for proxy in proxies:
                proxy.cut()
            await trial.mended()


async def stalls(stage: Stage) -> None:
    """Bytes to and from the log, the broker, and then both, are held for two leases."""
    async with _proxied(stage) as (trial, proxies):
        for stalled in (proxies[:1], proxies[1:], proxies):
            for proxy in stalled:
                proxy.flowing.clear()
            await asyncio.sleep(2 * LEASE)
            for proxy in stalled:
                proxy.flowing.set()
            await trial.mended()


async def silence(stage: Stage) -> None:
    """In the middle of a tool's transaction, every open connection goes silent for good."""
    async with _proxied(stage) as (trial, proxies):
        seen = len(trial.bank.lines("booking"))
        await until(lambda: trial.bank.lines("booking")[seen:])
        for proxy in proxies:
            proxy.silence()
        await trial.mended()


async def deploy(stage: Stage) -> None:
    """Each worker in turn is replaced by one whose graph has another node."""
    async with stage.load() as trial:
        trial.fleet.env |= {"NEXT_RELEASE": "1"}
        for old in list(trial.fleet.members):
            trial.fleet.add(old.role)
            await trial.fleet.ready()
            await trial.fleet.retire(old)
            trial.faults.append(Fault(time.time()))


async def full_disk(stage: Stage) -> None:
    with small_disk(stage.folder / "disk") as disk:
        async with stage.load(f"sqlite:///{disk}/plait.db", "memory://") as trial:
            trial.notes.append("on a tmpfs" if disk.is_mount() else "by a file-size limit")
            for _ in stage.times(2):
                with filled(disk, trial.fleet):
                    await _until_logged(trial, "the log is unavailable")
                    await asyncio.sleep(2 * LEASE)
                await trial.mended()


@asynccontextmanager
async def _frozen(*members: Member) -> AsyncIterator[None]:
    for member in members:
        member.send(signal.SIGSTOP)
    try:
        yield
    finally:
        for member in members:
            member.send(signal.SIGCONT)


@asynccontextmanager
async def _proxied(stage: Stage) -> AsyncIterator[tuple[Trial, list[Proxy]]]:
    async with (
        Proxy(stage.postgres.url) as log,
        Proxy(stage.rabbitmq.url) as broker,
        stage.load(PLAIT_LOG=log.url, PLAIT_BROKER=broker.url) as trial,
    ):
        await trial.catch_up()
        yield trial, [log, broker]


async def _until_logged(trial: Trial, words: str) -> None:
    before = trial.fleet.count(words)
    await until(lambda: trial.fleet.count(words) > before, timeout=60)


Phase = Callable[[Stage], Awaitable[None]]
FULL: list[Phase] = [
    kills,
    freezes,
    broker_restart,
    broker_wipe,
    broker_alarm,
    cluster,
    postgres_crash,
    cuts,
    stalls,
    silence,
    deploy,
    full_disk,
    long_freezes,
    poison,
    held_gil,
    restore,
]
SHORT: list[Phase] = [kills, postgres_crash, cuts]
CONTROLS: list[Phase] = [ignored_keys, unfenced_gil]  # each must fail
NAMED = {phase.__name__.replace("_", "-"): phase for phase in (*FULL, *CONTROLS)}
