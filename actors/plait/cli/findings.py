"""Printing what `diff`, `blame` and `replay --against` found."""

from collections import Counter
from dataclasses import asdict
from typing import Final

from plait.audit.against import Difference, Fit, Way
from plait.audit.blame import Blame, Fate, Write
from plait.audit.compare import Comparison
from plait.audit.wording import by_text, patch_lines, path_text, time_text, value_text
from plait.cli.terminal import Part, say, say_table
from plait.machine.snapshot import Snapshot

_FATES: Final[dict[Fate, tuple[str, str]]] = {
    "stands": ("stands", "good"),
    "replaced": ("replaced", "quiet"),
    "unjoined": ("not joined", "wait"),
    "unread": ("unread", "wait"),
    "local": ("local, dropped", "quiet"),
    "lost_race": ("lost the race", "quiet"),
    "not_applied": ("not applied", "warn"),
}
_HOWS: Final = {
    "default": "the default",
    "answer": "answered",
    "signal": "signalled",
    "resolution": "resolved",
    "edit": "edited",
    "migration": "migrated",
    "fork": "forked",
}
_SIDES: Final = {"a": ("- ", "bad"), "b": ("+ ", "good")}


def say_comparison(a: Snapshot, b: Snapshot, found: Comparison, width: int | None) -> None:
    for mark, each, path in zip(_SIDES.values(), (a, b), found.paths, strict=True):
        say(mark, (f"{each.id} at event {each.seq}", "title"), f": {each.status}")
        if path:
            steps = f"{found.shared} shared step{'s' * (found.shared != 1)}"
            say((f"    path, after {steps}: ", "quiet"), path_text(path, width))
    for change in found.state or ():
        for side, value in change.sides.items():
            say(_SIDES[side], f"{change.field} = {value_text(value, width)}")
    if found.state is None:
        say(("The states were not compared: payloads were erased or left out.", "warn"))
    elif found.same:
        say("The status, the path and the state are the same.")


def say_blame(found: Blame, width: int | None) -> None:
    now = f" = {value_text(found.value, width)}" if found.present else " is not set"
    say((found.field, "title"), now)
    rows: list[list[Part]] = [
        [
            str(write.seq),
            time_text(write.time),
            _FATES[write.fate],
            f"{next(patch_lines([[write.op, found.field, write.value]], width))}"
            f"  ← {_author(write)}",
        ]
        for write in found.writes
    ]
    say_table(["SEQ", "TIME", "NOW", "CHANGE ← AUTHOR"], rows)


def _author(write: Write) -> str:
    step = f" (step {write.step})" if write.step else ""
    how = f"on {write.actor}" if write.how == "outcome" else _HOWS.get(write.how, write.how)
    origin = f", in run {write.inherited_from}" if write.inherited_from else ""
    return f"{write.node or ''}{step} {how}{by_text(asdict(write))}{origin}".lstrip()


def say_verdicts(verdicts: list[Fit], width: int | None) -> None:
    for verdict in verdicts:
        if verdict.difference:
            _say_difference(verdict, verdict.difference, width)
    for why, count in Counter(each.skipped for each in verdicts if each.skipped).items():
        first = next(each.run for each in verdicts if each.skipped == why)
        runs = f"Run {first}" if count == 1 else f"{count:,} runs, such as {first},"
        say((f"{runs} could not be compared: {why}.", "warn"))
    if left_out := sum(each.left_out for each in verdicts):
        say((f"Choices not compared because of a migration: {left_out:,}.", "quiet"))
    if compared := [each for each in verdicts if not each.skipped]:
        differ = sum(each.difference is not None for each in compared)
        choices = sum(each.compared for each in compared)
        say(
            f"Compared {choices:,} choice{'s' * (choices != 1)} "
            f"in {len(compared):,} run{'s' * (len(compared) != 1)}. ",
            (f"{differ:,} would go another way.", "bad") if differ else ("None differs.", "good"),
        )


def _say_difference(verdict: Fit, found: Difference, width: int | None) -> None:
    versions = "" if verdict.version == verdict.against else f", against {verdict.against}"
    strand = f", in strand {found.strand}" if found.strand else ""
    say(
        (f"Run {verdict.run}", "title"),
        f" of {verdict.graph}, version {verdict.version}{versions}: ",
        (f"differs at event {found.seq}, after {found.after}{strand}", "bad"),
    )
    taken, would = found.taken.items or [], found.would.items or []
    pairs = enumerate(zip(taken, would, strict=False))
    first = next((index for index, (a, b) in pairs if a != b), min(len(taken), len(would)))
    _say_way("recorded: ", found.taken, first, width)
    _say_way("today:    ", found.would, first, width)
    if found.item is not None:
        say(("  item:     ", "quiet"), value_text(found.item, width))
    for number, (name, value) in enumerate(found.state.items()):
        margin = " " * 12 if number else "  state:    "
        say((margin, "quiet"), f"{name} = {value_text(value, width)}")
    say()


def _say_way(label: str, way: Way, first: int, width: int | None) -> None:
    why = (way.why or "").splitlines()
    say(("  " + label, "quiet"), way.text + (f": {why[0]}" if why else ""))
    if way.items and way.items[first:]:
        say(" " * 12 + f"items[{first}:] = {value_text(way.items[first:], width)}")
