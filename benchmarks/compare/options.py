"""The command line."""

import argparse
import math
from pathlib import Path

from .systems import SYSTEMS, System
from .workloads import WORKLOADS

ABOUT = """Measure Plait, LangGraph and DBOS side by side, with every commit synced. It uses the
servers in PLAIT_LOG and PLAIT_BROKER, or those of `python -m scripts.servers`, or else starts its
own. It needs the right to create databases. SQLite files go in TMPDIR, which should be on the same
disk as PostgreSQL's data."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=ABOUT)
    add = parser.add_argument
    add(
        "--systems",
        nargs="+",
        type=_systems,
        metavar="NAME",
        help=f"{', '.join(SYSTEMS)}; or a word of these, such as plait or sqlite; or peers",
    )
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--headline", action="store_true", help="only the manual's main ratios, and their peers")
    add(
        "--rounds",
        type=count,
        default=3,
        help="whole runs, of which each ratio is the median, with its range; default: %(default)s",
    )
    add("--scale", type=positive, default=1.0, help="multiply the size of each workload")
    add("--concurrency", type=count, default=256, help="Plait's; default: %(default)s")
    add(
        "--peer-api",
        choices=("best", "async", "blocking"),
        default="best",
        help="default: the one that was found faster for each peer and workload",
    )
    add("--timeout", type=positive, default=180, help="seconds for each measurement")
    add("--json", type=output, metavar="FILE", help="write every sample here")
    add("--plot", type=output, metavar="FILE.svg")
    options = parser.parse_args()
    groups = options.systems or [SYSTEMS.values()]
    options.systems = [one for one in SYSTEMS.values() if any(one in group for group in groups)]
    chosen = [one for one in WORKLOADS.values() if one.name in options.workloads]
    options.workloads = [workload.scaled(options.scale) for workload in chosen]
    options.cells = {
        (system.name, workload.name)
        for system in options.systems
        for workload in chosen
        if system.performs(workload) and (system.in_headline(workload) or not options.headline)
    }
    if not options.cells:
        parser.error("none of these systems is measured on any of these workloads")
    systems, workloads = zip(*options.cells, strict=True)
    options.systems = [one for one in options.systems if one.name in systems]
    options.workloads = [one for one in options.workloads if one.name in workloads]
    return options


def _systems(word: str) -> list[System]:
    found = [
        system
        for system in SYSTEMS.values()
        if f"-{word}-" in f"-{system.name}-"
        or (word == "peers" and system.peer)
        or (word == "postgres" and system.distributed)
    ]
    if not found:
        raise argparse.ArgumentTypeError(f"{word!r} is none of {', '.join(SYSTEMS)}")
    return found


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def output(text: str) -> Path:
    """Checked first, or a typo would show only after the last round."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return path
