"""Remove each guard in turn, in a copy of the package, and show that the tests then fail."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS = ["tests/simulator/test_seeds.py::test_the_promises_hold", "tests/store", "tests/runtime"]

# The file, the guard, and what stands in its place.
MUTANTS = {
    "claim": (
        "machine/rows.py",
        'if step is None or step.phase != "ready" or step.turn != due.turn:',
        "if step is None:",
    ),
    "decision order": ("machine/runs.py", "decision.number == rows.run.decisions + 1", "True"),
    "cancel gate": ("machine/runs.py", "rows.run.control <= decision.read", "True"),
    "pause gate": ("machine/rows.py", "require(not step.held and ", "require("),
    "append token": ("store/commit.py", "if repeated else {}", "if False else {}"),
    "unchanged run": ("store/sql/sqlite.sql", " AND data = $2", " AND length($2)"),
    "same commit": ("machine/batch.py", "if entry.follows:", "if False:"),
    "grace": ("machine/recovery.py", "if step.began < trusted_from:", "if False:"),
    "sweep": ("dispatch/sweeper.py", "sent=True", "sent=False"),
    "lease": ("engine/reaper.py", "if self._is_gone(holder):", "if False:"),
    "idle claims": ("engine/claims.py", "if turn not in self._working:", "if False:"),
    "insisting": (
        "engine/claims.py",
        "await self._insist(outcome, Proposal([entry]), error)",
        "raise",
    ),
    "lost attempt": ("machine/steps.py", "if step.unaccounted and", "if False and"),
    "divergence": ("machine/restores.py", 'run.mark = "diverged"', "pass"),
    "quarantine": ("engine/quarantine.py", "if permit.deaths:\n", "if False:\n"),
    "five deaths": ("machine/recovery.py", "step.deaths < MAX_DEATHS", "True"),
    "one at a try": ("store/trials.py", "if written or all(", "if True or all("),
    "routing trial": ("engine/routing.py", "if note and note.tries >= _TRIES:", "if False:"),
    "flow's news": ("machine/flows.py", "calls.more or flow.changed > calls.read", "calls.more"),
    "flow's calls": (
        "store/commit.py",
        "if any(step and step.calls for step in named):",
        "if False:",
    ),
    "result order": (
        "machine/journals.py",
        "journal.ended.append(step.id)",
        "journal.ended.insert(0, step.id)",
    ),
    "call's undo": ("machine/journals.py", " and step.id != undoable:", ":"),
}


def run_with(file: str, guard: str, instead: str) -> str | None:
    """The first test that fails."""
    with tempfile.TemporaryDirectory() as folder:
        target = shutil.copytree(ROOT / "actors" / "plait", Path(folder, "plait")) / file
        source = target.read_text()
        if guard not in source:
            sys.exit(f"{file} no longer has {guard!r}. Bring this list up to date.")
        target.write_text(source.replace(guard, instead))
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-x", "-q", "--tb=no", "-rf", *TESTS],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": folder},
            capture_output=True,
            text=True,
        )
    failed = re.search(r"^FAILED (\S+)", done.stdout, re.MULTILINE)
    return failed and failed[1]


if __name__ == "__main__":
    survivors = 0
    for name in sys.argv[1:] or MUTANTS:
        caught = run_with(*MUTANTS[name])
        survivors += not caught
        print(f"{name:16}{f'caught by {caught}' if caught else 'NOT CAUGHT'}", flush=True)
    sys.exit(bool(survivors))
