"""One process of a trial. It takes the run as far as it goes, and plays whoever answers."""

import asyncio
import json
import os
import re
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from plait import diagnostics
from plait.client import Run
from plait.client.files import with_files
from plait.graph.outcomes import describe_error
from plait.machine.rows import StepRow
from plait.machine.snapshot import Doubt, Wait
from plait.protocol.errors import InvalidSetting, NotWaiting, PlaitError
from plait.protocol.files import without_ids
from plait.protocol.names import flow_of, split_ref, step_ref
from plait.protocol.records import Claim, Outcome
from plait.testing.crash.calls import has_own_id
from plait.testing.crash.journal import TrialJournal
from plait.testing.crash.plan import CrashPlan
from plait.testing.crash.processes import kill_tree
from plait.testing.crash.report import Boundary
from plait.testing.crash.rig import Rig

# An unanswered wait that would time out this soon always does, so that no trial races it.
SOON: Final = 60.0
_Answer = tuple[int, str, list[str] | None]  # which one, to which step, with which roles


def live(plan: CrashPlan, folder: Path, kill: Boundary | None) -> None:
    async def main() -> None:
        journal = TrialJournal(folder)
        try:
            if journal.last("before") is None:
                await plan.call("setup")
                journal.write("before", await plan.probe())
            rig = Rig(plan, await plan.make_deps(), folder, kill)
            await rig.runtime.__aenter__()
            saved = await _with_saved_files(rig, plan)
            run = await rig.runtime.start(
                plan.graph, saved.input, id=folder.name, tenant=plan.tenant
            )
            await _drive(rig, run, saved, journal)
            end = await _ending(rig, run, plan.sensitive)
            journal.write("end", end | {"after": await plan.probe()})
        except Exception as error:
            journal.write("error", _why(error, plan.sensitive))
        kill_tree(os.getpid())  # the log is thrown away, so nothing needs closing

    diagnostics.configure()
    asyncio.run(main())


async def _with_saved_files(rig: Rig, plan: CrashPlan) -> CrashPlan:
    values = [plan.input, *(value for _, value in plan.answers)]
    input, *answers = await with_files(rig.runtime, values, plan.files)
    names = [name for name, _ in plan.answers]
    return replace(plan, input=input, answers=[*zip(names, answers, strict=True)])


def _why(error: Exception, sensitive: bool) -> str:
    if sensitive and not isinstance(error, InvalidSetting):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return (
            f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno}). "
            "Its text is withheld, as the graph has a sensitive field. `plait run` and "
            "`plait signal` say what is wrong with an input or an answer."
        )
    return str(error) if isinstance(error, PlaitError) else describe_error(error)


async def _drive(rig: Rig, run: Run[Any], plan: CrashPlan, journal: TrialJournal) -> None:
    """Act only when nothing moves, so that every trial answers in the same order."""
    if (last := journal.last("sending")) and last[0] not in journal.read("sent"):
        await _send(run, plan, journal, last)
    while True:
        steps = await _at_rest(rig, run)
        snapshot = await run.snapshot()
        timers = [(step, step.wake) for step in steps if step.wake is not None]
        retries = [wake for step, wake in timers if step.phase == "ready"]
        sleeps = [wake for step, wake in timers if step.sleeps or wake < rig.now() + SOON]
        if snapshot.stalled:
            return
        if await _resolve(rig, run, snapshot.doubts, journal):
            continue
        if retries:
            await rig.skip_to(min(retries))
        elif answer := _next_answer(plan, snapshot.waits, journal.read("sent")):
            journal.write("sending", answer)
            await _send(run, plan, journal, answer)
        elif sleeps:
            await rig.skip_to(min(sleeps))
        elif snapshot.status != "running":
            return


async def _at_rest(rig: Rig, run: Run[Any]) -> list[StepRow]:
    """Wait until only a timer or a person can move the run, and return its open steps."""
    log, before = rig.log, None
    while True:
        rows = [*(await log.runs([run.id])).values(), *await log.descendants(run.id)]
        steps = [step for _, step in await log.open_steps(run.id)]
        busy = any(step.phase == "claimed" or step.lingering for step in steps)
        wakes = [row.wake for row in rows] + [step.wake for step in steps]
        due = any(wake is not None and wake <= rig.now() for wake in wakes)
        due = due and not any(row.stall for row in rows)  # a stalled step stays due
        if not busy and not due and (rows, steps) == before:  # the reads are not one transaction
            return steps
        before = rows, steps
        await asyncio.sleep(0.005 if busy or due else 0)


async def _resolve(rig: Rig, run: Run[Any], doubts: list[Doubt], journal: TrialJournal) -> bool:
    """Settle a call that the kill has left in doubt, so that the rest of its flow is tested."""
    for doubt in doubts if journal.last("killed") else ():
        ref = step_ref(run.id, doubt.step)
        if flow_of(split_ref(ref)[1]) and (found := rig.calls.resolution(ref)):
            await run.resolve(doubt.id, **found, by="crashtest")
            journal.write("resolved", doubt.name)
            return True
    return False


def _next_answer(plan: CrashPlan, waits: list[Wait], sent: list[int]) -> _Answer | None:
    for wait in sorted(waits, key=_declared_order):
        for index, (name, _) in enumerate(plan.answers):
            if name == wait.name and index not in sent:
                return index, wait.step, wait.allow
    return None


def _declared_order(wait: Wait) -> list[str]:
    own_id = has_own_id(wait.step)
    parts = re.split(r"::|[.~_]", flow_of(wait.step) if own_id else wait.step)
    question = [json.dumps(wait.question, sort_keys=True)] * own_id
    return [part.zfill(12) for part in parts] + question


async def _send(run: Run[Any], plan: CrashPlan, journal: TrialJournal, answer: _Answer) -> None:
    index, step, roles = answer
    name, value = plan.answers[index]
    with suppress(NotWaiting):  # its timeout won
        await run.signal(name, value, step=step, id=str(index), by="crashtest", roles=roles or ())
        journal.write("sent", index)


async def _ending(rig: Rig, run: Run[Any], sensitive: bool) -> dict[str, Any]:
    snapshot = await run.snapshot()
    path, recovery = list(snapshot.path), await _recovery(rig, run.id)
    for child in await rig.log.descendants(run.id):
        path += (await rig.runtime.run(child.id).snapshot()).path
        recovery += await _recovery(rig, child.id)
    return {
        "status": snapshot.status,
        "error": None if sensitive else snapshot.error or snapshot.stalled,
        "state": without_ids(snapshot.state),
        "path": path,
        "waits": sorted(wait.name for wait in snapshot.waits),
        "doubts": [doubt.name for doubt in snapshot.doubts],
        "recovery": list(dict.fromkeys(recovery)),
    }


async def _recovery(rig: Rig, run: str) -> list[str]:
    """What became of each attempt that was lost with the process."""
    lost: dict[str | None, str] = {}
    async for event in rig.log.events(run):
        match event.record:
            case Outcome(result="lost"):
                lost[event.step] = "not run again"
            case Outcome(check=True, result=result) if event.step in lost:
                found = {"success": "reconcile found it", "not_done": "reconcile: not done"}
                lost[event.step] = found.get(result, "reconcile cannot tell")
            case Claim(check=False) if event.step in lost:
                asked = lost[event.step].startswith("reconcile")
                lost[event.step] = "reconcile, ran again" if asked else "ran again"
    return list(lost.values())
