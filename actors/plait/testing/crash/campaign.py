"""Two clean runs, one with commits apart and one with them shared, and a trial per boundary."""

import pickle
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from plait.graph.graph import Graph, programs_of
from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import InvalidSetting
from plait.testing.crash.compare import Baseline, Ending, describe
from plait.testing.crash.journal import TrialJournal
from plait.testing.crash.life import live
from plait.testing.crash.plan import CrashPlan, Function, spec_of
from plait.testing.crash.processes import CAN_FORK, run_process
from plait.testing.crash.report import Boundary, Report
from plait.testing.crash.rig import SHARED, warm_up

TIMEOUT: Final = 60.0


def crashtest(
    app: Graph[Any] | str | Path,
    input: object = None,
    *,
    tenant: str | None = None,
    files: Iterable[str | Path] | str | Path = (),
    answers: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
    effects: Function = None,
    deps: Function = None,
    setup: Function = None,
    ignore: Collection[str] = (),
    timeout: Duration = TIMEOUT,
    fork: bool = CAN_FORK,
    progress: Callable[[Report], object] | None = None,
) -> Report:
    """Kill a run at each point where a crash matters, resume it, and compare with a clean run.

    Tools really run, at least once in each trial. `answers` answers the run's waits. `effects` is a
    function that returns every effect so far, as a list, a number or a dict of those. `deps` makes
    `ctx.deps` in each process, and `setup` runs before each trial.

    Each path in `files` is saved as a `File`, which replaces that path in the input and the
    answers. `progress` is called with the report so far, at the start and after each trial.
    """
    pairs = list(answers.items() if isinstance(answers, Mapping) else answers)
    app = app if isinstance(app, Graph) else str(app)
    paths = tuple(map(str, [files] if isinstance(files, str | Path) else files))
    plan = CrashPlan(app, input, pairs, effects, deps, setup, tenant, paths)
    plan.check()
    limit, graph = seconds(timeout, "The time limit"), plan.graph
    ignore = [ignore] if isinstance(ignore, str) else ignore
    _check_ignored(graph, ignore)
    plan = plan if fork else _portable(plan)
    sharing = replace(plan, shared_commits=True)
    warm_up()

    def clean_run(plan: CrashPlan) -> Ending:
        end = _try(plan, None, limit, fork)
        if end.broken:
            raise InvalidSetting(f"The run does not work even without a crash: {end.broken}")
        return end

    began = time.time()
    clean, again = clean_run(plan), clean_run(sharing)
    baseline = Baseline(clean, again, ignore, effects is not None, plan.sensitive, began)
    if baseline.unsteady:
        raise InvalidSetting(
            f"Two runs without a crash differ, so a crash cannot be judged. In the second, "
            f"{'; '.join(baseline.unsteady)}. Script the model with --deps, or reset the outside "
            "world with --setup."
        )
    boundaries, warnings = _named(clean.boundaries + again.boundaries), list(_warnings(plan, clean))
    facts = (clean.status, clean.calls, clean.effects, baseline.varying, warnings, len(boundaries))
    report, tell = Report(graph.name, *facts, [], plan.sensitive), progress or (lambda _: None)
    tell(report)
    for boundary in boundaries:
        end = _try(sharing if boundary.kind.startswith(SHARED) else plan, boundary, limit, fork)
        report.trials.append(baseline.judge(boundary, end))
        tell(report)
    return report


def _try(plan: CrashPlan, kill: Boundary | None, limit: float, fork: bool) -> Ending:
    # The folder's name is also the run's id, so no two trials share an id or a key.
    with tempfile.TemporaryDirectory(prefix="crashtest-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        journal, output = TrialJournal(folder), folder / "output"
        in_time = run_process(live, (plan, folder, kill), output, limit, fork=fork)
        if killed := journal.last("killed") is not None:
            in_time = run_process(live, (plan, folder, None), output, limit, fork=fork)
        calls, end = dict(Counter(journal.read("call"))), journal.last("end")
        if end is None:
            late = f"it had not settled after {limit:g} s. If it is only slow, raise --timeout."
            why = journal.last("error") or (_died(output, plan.sensitive) if in_time else late)
            return Ending(why, killed, calls=calls)
        before, after = journal.last("before"), end.pop("after")
        acted = Counter(map(tuple, journal.read("acted")))
        return Ending(
            killed=killed,
            effects={kind: after.get(kind, 0) - before.get(kind, 0) for kind in before | after},
            calls=calls,
            twice=sorted({tool for (tool, _), times in acted.items() if times > 1}),
            resolved=journal.read("resolved"),
            answered=journal.read("sent"),
            boundaries=[Boundary(*each) for each in journal.read("boundary")],
            **end,
        )


def _died(output: Path, sensitive: bool) -> str:
    quoted = output.exists() and not sensitive
    lines = output.read_text("utf-8", "replace").splitlines() if quoted else []
    return "its process ended by itself." + (f" Last output: {lines[-1]:.200}" if lines else "")


def _named(boundaries: list[Boundary]) -> list[Boundary]:
    """An append knows its step, but not its node."""
    nodes = {(each.run, each.step): each.node for each in boundaries if each.node and each.step}
    return [replace(b, node=b.node or nodes.get((b.run, b.step), "")) for b in boundaries]


def _check_ignored(graph: Graph[Any], ignore: Collection[str]) -> None:
    fields = programs_of([graph])[0].schema.reducers
    for each in ignore:
        if each.partition(".")[0] not in fields:
            raise InvalidSetting(f"There is no field {each!r} to ignore: {', '.join(fields)}.")


def _portable(plan: CrashPlan) -> CrashPlan:
    plan = plan if isinstance(plan.app, str) else replace(plan, app=spec_of(plan.app))
    try:
        pickle.dumps(plan)  # as multiprocessing will, to hand it to our own child
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InvalidSetting(
            f"Without fork, effects, deps and setup must be top-level functions: {error}"
        ) from None
    return plan


def _warnings(plan: CrashPlan, clean: Ending) -> Iterator[str]:
    if clean.status != "completed":
        yield f"The clean run ended {describe(clean)}. Nothing beyond that was tested."
    unused = [name for index, (name, _) in enumerate(plan.answers) if index not in clean.answered]
    if unused:
        yield f"Answers that were never asked for: {', '.join(unused)}."
    if plan.effects is None:
        yield "Without --effects, a false idempotent=True or an effect outside a tool goes unseen."
    elif not any(clean.effects.values()):
        yield (
            "The probe saw no effect in the clean run. It must read something that outlives a "
            "process, such as a file."
        )
