"""The manual's restore, from a dump taken under load: the log goes back, and the bank does not."""

import asyncio
import time
from collections import Counter
from functools import partial

from tests.campaign.fleet import ROLES
from tests.campaign.stage import Stage
from tests.campaign.trial import Fault, Trial, meanwhile
from tests.support import backups
from tests.support.shell import Shell


async def restore(stage: Stage) -> None:
    async with stage.load() as trial:
        shell, dump = Shell(stage.folder, trial.backend.env), stage.folder / "dump.sql"
        settled = Counter[bool]()
        for number in stage.times(3):
            # The load leaves it to chance who is paid in the lost time. These runs do not.
            early = await _start_paused(trial, f"early-{number}")
            late = await _start_paused(trial, f"late-{number}")
            safe = set(trial.accepted)
            await asyncio.to_thread(backups.back_up, trial.backend, dump)
            await _resume(trial, early)
            await trial.catch_up()

            await trial.next_payer()
            for member in list(trial.fleet.members):
                trial.fleet.kill(member)  # so that the queues keep messages from the lost time
            await trial.aclose()
            await asyncio.to_thread(backups.restore, trial.backend, dump)
            marked = (await asyncio.to_thread(shell.json, "plait db restored"))["marked"]
            before, trial.accepted = trial.accepted, []
            await trial.open(ROLES * 2)
            trial.faults.append(Fault(time.time()))

            # Runs that began after the dump are gone. One from before it has to complete.
            kept = (safe | set(await trial.log.runs(before))) - set(early)
            trial.accepted += [run for run in before if run in kept]
            gone = len(before) - len(kept) - len(early)
            trial.notes.append(f"{marked} runs were marked, and {gone} began after the dump")
            await _resume(trial, early + late)
            async with meanwhile(partial(_settle_doubts, trial, settled)):
                await trial.catch_up()
            await asyncio.to_thread(shell, "plait db restored --clear --all")
        trial.notes.append(f"doubts: {settled[True]} had happened, and {settled[False]} had not")
        trial.expect(settled[True] and settled[False], "doubts of both kinds should have arisen")


async def _start_paused(trial: Trial, name: str) -> list[str]:
    """Two runs whose payment `reconcile` can look up, and two that need a person."""
    runs = []
    for number, traceable in enumerate((True, True, False, False)):
        run = await trial.client.start("orders", {"traceable": traceable}, id=f"{name}-{number}")
        await run.pause()
        runs.append(run.id)
    return runs


async def _resume(trial: Trial, runs: list[str]) -> None:
    for run in runs:
        await trial.client.run(run).resume()
    trial.accepted += runs


async def _settle_doubts(trial: Trial, settled: Counter[bool]) -> None:
    """As an operator would: by the order's name in the other side's records, and not by a key."""
    for id in await trial.unfinished():
        run = trial.client.run(id)
        for doubt in (await run.snapshot()).doubts:
            ledger = trial.bank.payments() if doubt.name == "pay" else await trial.table.entries()
            happened = id in ledger
            patch = {"done": [doubt.name]} if happened else None
            await run.resolve(doubt.id, happened=happened, patch=patch, by="operator")
            settled[happened] += 1
