"""What follows a turn that did not succeed: another turn, doubt, or the step's failure."""

from typing import Final, Literal, NamedTuple

from plait.machine.rows import RunRow, StepRow
from plait.machine.rules import Policy
from plait.machine.steps import ALONE_AFTER, LOSSES
from plait.protocol.names import short_digest

MAX_LOSSES: Final = 20
MAX_DEATHS: Final = ALONE_AFTER + 2
MAX_BACKOFF: Final = 600.0


class Again(NamedTuple):
    at: float
    check: bool = False  # ask `reconcile`
    not_done: bool = False  # it has said so


Verdict = Again | Literal["doubt", "give_up"]


def recover(run: RunRow, step: StepRow, policy: Policy) -> Verdict:
    may_repeat = not step.abandoned and step.failures < policy.attempts and step.losses < MAX_LOSSES
    may_repeat &= step.deaths < MAX_DEATHS
    if not step.unsure:
        definite = step.result in ("fail", "invalid", "expired", "yielded")
        return _again(run, step, policy) if may_repeat and not definite else "give_up"
    if policy.grace is not None and step.check:
        return _after_check(run, step, policy, step.unsure_since + policy.grace, may_repeat)
    # Both the code that made the call and today's must say that a repeat is harmless.
    harmless = step.effect == policy.effect == "idempotent" and step.result != "invalid"
    harmless = harmless and step.mark != "diverged"  # the first call may have had another key
    if harmless and may_repeat and (run.end is None or step.duty == "undo"):
        return _again(run, step, policy)
    return "doubt" if policy.grace is None else Again(step.ended, check=True)


def _after_check(
    run: RunRow, step: StepRow, policy: Policy, trusted_from: float, may_repeat: bool
) -> Verdict:
    if step.result == "not_done":
        if step.mark == "diverged":
            return "doubt"  # it may have happened under another key
        if step.lingering:
            return "doubt"  # its thread is alive, so the grace has not begun
        if step.began < trusted_from:
            return Again(trusted_from, check=True)
        return Again(step.ended, not_done=True) if may_repeat else "give_up"
    no_answer = step.result in ("error", "timeout", "retry", *LOSSES)
    survives = step.losses < MAX_LOSSES and step.check_deaths < MAX_DEATHS
    if no_answer and step.check_failures < policy.attempts and survives:
        return Again(_again(run, step, policy).at, check=True)
    return "doubt"


def _again(run: RunRow, step: StepRow, policy: Policy) -> Again:
    failures = step.check_failures if step.check else step.failures
    if step.delay is not None or step.result in LOSSES or not failures:
        return Again(step.ended + (step.delay or 0.0))
    backoff = min(policy.backoff * 2 ** min(failures - 1, 32), max(policy.backoff, MAX_BACKOFF))
    # Drawn from the run's nonce, so that runs spread out and yet a decision can be made again.
    jitter = int(short_digest(run.nonce, step.id, str(step.turn))[:4], 16) / 0x10000
    return Again(step.ended + backoff * (1 + jitter / 4))
