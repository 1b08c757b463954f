"""What `verify` found, in words."""

from collections.abc import Iterator
from typing import Final

from plait.audit.verify import RunReport, Verification
from plait.cli.terminal import say

_CHILDREN_SHOWN: Final = 10  # beyond these, only those with something amiss
_STRETCHES_SHOWN: Final = 8


def say_report(report: Verification) -> None:
    unshown, warned = 0, False
    for index, run in enumerate(report.runs):
        lines = list(_findings(report, run))
        amiss = any(tone in ("warn", "bad") for _, tone in lines)
        warned |= amiss
        if index > _CHILDREN_SHOWN and not amiss:
            unshown += 1
            continue
        say((f"Run {run.run}", "title"), f": {run.events:,} events in an unbroken chain")
        for line in lines:
            say("  ", line)
    if unshown:
        say(f"Nothing is amiss in {unshown:,} more children. --json lists them.")
    for problem in report.problems:
        say((problem, "bad"))
    if not report.ok:
        say(("NOT VERIFIED.", "bad"))
    elif not report.keys:
        say(
            ("Only the chain was checked.", "warn"), " To check who sealed it, give --key NAME.pub."
        )
    else:
        say(("Verified, with the warnings above.", "warn") if warned else ("Verified.", "good"))


def _findings(report: Verification, run: RunReport) -> Iterator[tuple[str, str]]:
    if run.forked_from:
        yield f"It is a fork of {run.forked_from}, whose own log was not checked.", "plain"
    if run.sealed:
        own = run.sealed in run.keys.values()
        yield (
            f"Sealed through event {run.sealed}{'' if own else ', by way of its parent'}.",
            "plain",
        )
    for key, seq in run.keys.items():
        trust = "given" if key in report.keys else "not given"
        yield f"Key {key} ({trust}) last sealed it at event {seq}.", "plain"
    if not run.sealed:
        yield "It has no seal.", "warn"
    elif run.sealed < run.events:
        tail = _events([[run.sealed + 1, run.events]])
        yield f"Unsealed: {tail}. At the seal it was {run.sealed_status}.", "warn"
    if run.ended:
        yield f"It had ended: {run.status}.", "plain"
    else:
        yield f"It had not ended: {run.status}. There may be later events.", "warn"
    if run.erased and run.erasure:
        sealed = run.erasure <= run.sealed
        logged = f"Event {run.erasure} logs the erasure{'' if sealed else ', and is unsealed'}."
        yield f"Payloads erased: {_events(run.erased)}. {logged}", "plain" if sealed else "warn"
    if run.missing:
        gone = f"PAYLOADS MISSING, with no erasure logged: {_events(run.missing)}."
        declared = f"{gone} The file says that it was exported without them."
        yield (gone, "bad") if report.payloads else (declared, "warn")


def _events(stretches: list[list[int]]) -> str:
    names = [f"{first} to {last}" if last > first else f"{first}" for first, last in stretches]
    one = len(stretches) == 1 and stretches[0][0] == stretches[0][1]
    more = " and more" * (len(names) > _STRETCHES_SHOWN)
    return f"event{'' if one else 's'} {', '.join(names[:_STRETCHES_SHOWN])}{more}"
