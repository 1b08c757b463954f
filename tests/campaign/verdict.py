"""Judging a phase by the bank's ledger, the tools' table, the log, and the invariant checker."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from plait.admin.doctor import examine_all
from plait.machine.recovery import MAX_DEATHS
from plait.machine.steps import LOSSES
from plait.protocol.events import Event
from tests.campaign.trial import Fault, Trial

DONE = ["assess", "price", "pay", "book"]
HEADING = (
    "| Phase | Faults | Runs | Repeated | Lost | Stuck | Findings | Median | Worst |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|--:|"
)


@dataclass
class Verdict:
    faults: int
    runs: int
    repeated: int
    lost: int
    stuck: list[str]
    findings: list[str]
    recoveries: list[float]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not (self.repeated or self.lost or self.stuck or self.findings)

    def row(self, phase: str) -> str:
        times = [f"{f(self.recoveries):.1f} s" if self.recoveries else "-" for f in (median, max)]
        counts = self.repeated, self.lost, len(self.stuck), len(self.findings)
        return f"| {' | '.join(map(str, (phase, self.faults, self.runs, *counts, *times)))} |"


async def judge(trial: Trial) -> Verdict:
    snapshots = {run: await trial.client.run(run).snapshot() for run in trial.accepted}
    completed = [run for run, snapshot in snapshots.items() if snapshot.status == "completed"]
    ledgers = Counter(trial.bank.payments()), Counter(await trial.table.entries())
    findings = [f"{each.run}: {each.problem}" for each in await examine_all(trial.log)]
    findings += trial.findings
    findings += [f"{run}: wrong state" for run in completed if snapshots[run].state["done"] != DONE]
    # A body whose connection was cut has raised, and its traceback is meant to be logged.
    if tracebacks := trial.fleet.count("Traceback", but='"attempt ended"'):
        findings.append(f"the workers logged {tracebacks} tracebacks")

    logs = [[event async for event in trial.log.events(run)] for run in trial.accepted]
    logs = [[e for e in log if e.type != "restore"] for log in logs]  # cleared after a run's end
    claims = _unanswered_claims(logs)
    delays = [
        list(_after_kill(fault, claims) if fault.killed else _after_outage(fault, logs))
        for fault in trial.faults
    ]
    recoveries = [max(each) for each in delays if each]
    notes = list(trial.notes)
    if any(fault.killed for fault in trial.faults):
        notes.append(f"{len(recoveries)} kills hit a claim")
    if streaks := Counter(streak for log in logs for streak in _deaths_in_a_row(log)):
        counts = ", ".join(f"{n} met {deaths}" for deaths, n in sorted(streaks.items()))
        notes.append(f"deaths in a row, of which {MAX_DEATHS} fail an innocent step: {counts}")
    results = Counter(e.data["result"] for log in logs for e in log if e.type == "outcome")
    notes.append("outcomes: " + ", ".join(f"{n} {result}" for result, n in results.most_common()))
    return Verdict(
        faults=len(trial.faults),
        runs=len(snapshots),
        repeated=sum(count - 1 for ledger in ledgers for count in ledger.values()),
        lost=sum(run not in ledger for ledger in ledgers for run in completed),
        stuck=[
            f"{run} is {each.status} after {each.path}: {each.error or each.stalled or ''}"
            for run, each in snapshots.items()
            if each.status != "completed"
        ],
        findings=findings,
        recoveries=recoveries,
        notes=notes,
    )


def _succeeds(event: Event) -> bool:
    return event.type == "outcome" and event.data["result"] == "success"


def _deaths_in_a_row(log: list[Event]) -> list[int]:
    """For each body or reconcile function that met a death of its worker, the longest series."""
    series, longest = Counter(), Counter()
    for event in log:
        code = event.step, "check" in event.data
        if event.type == "outcome" and "died" in event.data:
            series[code] += 1
            longest |= series
        elif event.type == "outcome" and event.data["result"] not in LOSSES:
            series[code] = 0
    return list(longest.values())


def _unanswered_claims(logs: list[list[Event]]) -> list[tuple[Event, float]]:
    """The claims for which their own worker logged no outcome, and when each step succeeded."""
    found = []
    for log in logs:
        done = {event.step: event.time for event in reversed(log) if _succeeds(event)}
        last = {(e.step, e.actor): e for e in log if e.type in ("claim", "outcome")}
        found += [(e, done[e.step]) for e in last.values() if e.type == "claim" and e.step in done]
    return found


def _after_kill(fault: Fault, claims: list[tuple[Event, float]]) -> Iterator[float]:
    """How long each step that the process had claimed took to succeed elsewhere."""
    for claim, succeeded in claims:
        in_its_life = fault.killed.born < claim.time < fault.ended + 1  # process ids come round
        if in_its_life and f":{fault.killed.pid}:" in claim.actor:
            yield succeeded - fault.ended


def _after_outage(fault: Fault, logs: list[list[Event]]) -> Iterator[float]:
    """How long each run that was under way took to finish a step that it began afterwards."""
    for log in logs:
        if log[0].time <= fault.ended < log[-1].time:
            later = [event for event in log if event.time > fault.ended]
            begun = {event.step for event in later if event.type == "claim"}
            moved = next((e for e in later if _succeeds(e) and e.step in begun), log[-1])
            yield moved.time - fault.ended
