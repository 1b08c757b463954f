"""What a crash test found, as plain data."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["same", "needs_person", "not_reached", "failed"]


@dataclass(frozen=True)
class Boundary:
    """A point at which the crash test kills a run. Its name does not depend on timing."""

    when: str  # "before" or "after"
    kind: str  # "body", an event's type (a decision's with its move), or "shared" and several
    run: str  # the steps that lead to a child run; empty for the top run
    step: str
    node: str = field(compare=False)
    nth: int = 1

    def __str__(self) -> str:
        place = "::".join(filter(None, [self.run, self.step]))
        of = f" of {self.node}" if self.node else ""
        again = f" #{self.nth}" if self.nth > 1 else ""
        return f"{self.when} {self.kind}{again}{of}" + (f" [{place}]" if place else "")


@dataclass(frozen=True)
class CrashTrial:
    """What happened when the run was killed at one point and resumed."""

    boundary: Boundary
    verdict: Verdict
    recovery: str
    tool_calls: dict[str, int]  # how often each tool's body began
    effects: dict[str, float]  # what it added to the outside world, by the probe
    needs_person: list[str]
    problems: list[str]


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a crash test, which is true if the test passed.

    `status`, `tool_calls` and `effects` describe the clean run, which had no crash.
    """

    graph: str
    status: str
    tool_calls: dict[str, int]
    effects: dict[str, float]
    varying: list[str]  # parts of the state that differ between clean runs
    warnings: list[str]
    boundaries: int
    trials: list[CrashTrial]
    sensitive: bool = False  # the graph has such a field, so the report quotes no value or error

    @property
    def failures(self) -> list[CrashTrial]:
        """The trials that found a problem."""
        return [trial for trial in self.trials if trial.problems]

    @property
    def ok(self) -> bool:
        """Whether no trial found a problem."""
        return not self.failures

    @property
    def needs_person(self) -> list[str]:
        """The tools that a crash left in doubt, so that a person would have to decide."""
        return sorted({tool for trial in self.trials for tool in trial.needs_person})

    def as_json(self) -> dict[str, Any]:
        """Return the report as plain data."""
        report = {"ok": self.ok, "needs_person": self.needs_person, **asdict(self)}
        if self.sensitive:  # a probe may give a balance
            for each in report, *report["trials"]:
                each["effects"] = {}
        return report

    def check(self) -> None:
        """Raise AssertionError, with every failure spelt out, unless it passed."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        kills = sum(trial.verdict != "not_reached" for trial in self.trials)
        result = "passed" if self.ok else f"FAILED at {len(self.failures)}"
        lines = [f"{self.graph}: {kills} kills, {result}."]
        lines += [f"  {t.boundary}: {problem}" for t in self.failures for problem in t.problems]
        if missed := len(self.trials) - kills:
            lines.append(f"Boundaries that their trial did not reach: {missed}.")
        if tools := self.needs_person:
            lines.append(
                f"Would need a person after a crash: {', '.join(tools)}. "
                "A `reconcile` that can tell, or idempotent=True where it is true, avoids that."
            )
        if self.varying:
            varying = ", ".join(self.varying[:8]) + ", …" * (len(self.varying) > 8)
            lines.append(f"Varies between clean runs, so only its type counts: {varying}.")
        if self.sensitive and not self.ok:
            lines.append("Values and errors are withheld, as the graph has a sensitive field.")
        return "\n".join(lines + self.warnings)
