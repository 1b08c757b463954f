"""Usage: numbers by name, such as tokens and cost, that attempts record and that a run adds up."""

from collections.abc import Mapping

from plait.protocol.events import Event
from plait.protocol.records import Outcome

Counts = dict[str, float]


def counts(used: object) -> Counts:
    """A body may record anything at all as its `usage`."""
    if not isinstance(used, dict):
        return {}
    return {name: n for name, n in used.items() if type(n) in (int, float) and abs(n) < 1e18}


def added(total: Mapping[str, float], used: Mapping[str, float]) -> Counts:
    return {**total, **{name: total.get(name, 0) + n for name, n in used.items()}}


def is_provisional(event: Event) -> bool:
    """Whether this is the outcome of an attempt that was given up on, and may yet log its own."""
    outcome = event.record
    return isinstance(outcome, Outcome) and (outcome.result == "lost" or outcome.lingers)


def counted(total: Counts, provisional: dict[str, Counts], event: Event, used: object) -> Counts:
    """A run's usage after an event. What a turn says late replaces what was logged for it before.

    `provisional` holds that, by step and turn, and is kept up to date.
    """
    if not (numbers := counts(used)):
        return total
    total = added(total, numbers)
    if isinstance(outcome := event.record, Outcome):
        turn = f"{event.step}@{outcome.turn}"
        for name, n in provisional.pop(turn, {}).items():
            total[name] = total.get(name, 0) - n
            if not total[name] and name not in numbers:
                del total[name]
        if is_provisional(event):
            provisional[turn] = numbers
    return total
