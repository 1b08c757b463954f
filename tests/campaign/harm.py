"""One run kills or freezes its workers, which a supervisor replaces, and the rest must complete."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from plait.protocol.events import Event
from tests.campaign.fleet import EVERY_ROLE, Member
from tests.campaign.stage import LEASE, Stage
from tests.campaign.trial import PATIENCE, Fault, Trial, meanwhile
from tests.support.waiting import until

MOST_DEATHS = 5
SHARED = (EVERY_ROLE,) * 3  # so that the harm is done in a process that also pays
FAILED = "price: it kills or freezes its process"
WORDS = {
    "body": [FAILED],
    "gil": [FAILED, "holds the GIL"],
    "edge": ["from 'price' to END (is_free in app.py", "kills or blocks its process"],
}


async def poison(stage: Stage) -> None:
    """A body kills its process whenever it runs. Then an edge does."""
    async with stage.load(roles=SHARED) as trial:
        await _suffer(trial, ["body", "edge"] * len(stage.times(3)))


async def held_gil(stage: Stage, *, fence: bool = True, leases: int = 3) -> None:
    """A body holds the GIL for three leases, just as another thread is about to pay."""
    hold = str(round(leases * LEASE))
    # With next to no grace, only the fence stands between a payment and its repeat.
    async with stage.load(roles=SHARED, fence=fence, GRACE="0.01", HOLD=hold) as trial:
        for member in await _suffer(trial, ["gil" for _ in stage.times(3)]):
            told = "in do_harm\n" in member.said and "raise PLAIT_LEASE" in member.said
            trial.expect(told, f"{member.output.name} lacks the guilty frame or the remedy")


async def unfenced_gil(stage: Stage) -> None:
    """A control, which must fail: with no fence, and time for another worker to pay meanwhile."""
    await held_gil(stage, fence=False, leases=8)


async def _suffer(trial: Trial, harms: list[str]) -> list[Member]:
    """Start a run for each harm in turn, and judge it. Returns the workers that ended."""
    runs = {f"{harm}-{number}": harm for number, harm in enumerate(harms)}
    async with _supervised(trial):
        for id, harm in runs.items():
            run = await trial.client.start("orders", {"harm": harm, "tag": id}, id=id)

            async def is_over(run=run) -> bool:
                snapshot = await run.snapshot()
                too_often = len(trial.bank.lines(run.id)) > MOST_DEATHS
                return bool(
                    snapshot.status in ("completed", "failed") or snapshot.stalled or too_often
                )

            await until(is_over, timeout=PATIENCE)
            await trial.catch_up()
        await trial.finish()

    events = [event for run in trial.accepted async for event in trial.log.events(run)]
    for id, harm in runs.items():
        await _judge(trial, id, harm, events)
    ended = [fault.killed for fault in trial.faults]
    harmed = {int(pid) for id in runs for pid in trial.bank.lines(id)}
    for member in ended:
        trial.expect(member.pid in harmed, f"{member.output.name} ended, though it was not harmed")
    return ended


async def _judge(trial: Trial, id: str, harm: str, others: list[Event]) -> None:
    snapshot, pids = await trial.client.run(id).snapshot(), trial.bank.lines(id)
    said = snapshot.error or snapshot.stalled or ""
    status = "stalled" if snapshot.stalled else snapshot.status
    trial.expect(
        status == ("stalled" if harm == "edge" else "failed")
        and all(words in said for words in WORDS[harm]),
        f"{id} is {status}: {said}",
    )
    trial.expect(len(pids) <= MOST_DEATHS, f"{id} harmed {len(pids)} workers")
    trial.expect(id not in trial.bank.payments(), f"{id} was paid")
    lost = [_payments_lost(pid, others) for pid in pids]
    trial.notes.append(f"{id} is {status}; payments interrupted at each death: {lost}")
    if harm != "edge":
        trial.expect(any(lost[:1]), f"{id} met no payment, so it proves nothing")
        trial.expect(not any(lost[1:]), f"{id} ran beside payments when it was a suspect: {lost}")


def _payments_lost(pid: str, events: list[Event]) -> int:
    """Those under way when this process died. `book` is rolled back, so it is never in doubt."""
    return sum(
        e.node == "pay" and f":{pid}:" in e.data["worker"] and "check" not in e.data
        for e in events
        if e.type == "outcome" and e.data["result"] == "lost"
    )


@asynccontextmanager
async def _supervised(trial: Trial) -> AsyncIterator[None]:
    async def replace_the_dead() -> None:
        for member in [each for each in trial.fleet.members if not each.process.is_alive()]:
            trial.faults.append(Fault(time.time(), member))
            trial.fleet.replace(member)

    trial.fleet.supervised = True
    async with meanwhile(replace_the_dead):
        yield
    trial.fleet.supervised = False
