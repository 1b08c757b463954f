"""Run the cases, and print each figure as it comes."""

import argparse
import json
import os
import platform
import signal
import sys
import time
import traceback
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from benchmarks.compare.options import count, output, positive
from scripts.servers import NoServer

from . import ceiling, cliffs, fairness, idle, million, overload, parked, stored, tenfold, traffic
from .rig import Rig

CASES = {
    case.__name__.rpartition(".")[2]: case
    for case in (
        tenfold,
        cliffs,
        traffic,
        parked,
        idle,
        overload,
        fairness,
        million,
        stored,
        ceiling,
    )
}
ABOUT = """Measure how Plait's cost grows with the work, with every commit synced. It finds or
starts servers as `benchmarks.compare` does. The targets are meant for --scale 1 on a quiet machine.
The exit status is 1 if a case crashes, runs out of time or gets a wrong result; a missed target is
only marked."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=ABOUT)
    add = parser.add_argument
    add("--only", nargs="+", choices=CASES, default=list(CASES))
    add("--scale", type=positive, default=1.0, help="multiply every size")
    add("--rounds", type=count, default=3, help="of brief measurements; default: %(default)s")
    add("--timeout", type=positive, default=900, help="seconds for each measurement")
    add("--json", type=output, metavar="FILE", help="write every figure here")
    return parser.parse_args()


def run_case(rig: Rig, case: ModuleType) -> dict[str, Any]:
    began, figures, failure = time.monotonic(), [], None
    try:
        for figure in case.measure(rig):
            print(figure, flush=True)
            figures.append(figure.plain())
    except NoServer:
        raise
    except Exception:  # the other cases are still worth their figures
        failure = traceback.format_exc()
        print(f"  FAILED\n{failure}", flush=True)
    seconds = time.monotonic() - began
    print(f"  took {seconds:.0f} s\n", flush=True)
    return {"figures": figures, "failure": failure, "seconds": seconds}


def main() -> int:
    options, cases = parse(), {}
    setup = {
        "scale": options.scale,
        "rounds": options.rounds,
        "cores": os.cpu_count(),
        "Python": platform.python_version(),
    }
    with ExitStack() as servers:
        rig = Rig(servers, options.scale, options.rounds, options.timeout)
        for name in options.only:
            print(f"{name}: {CASES[name].__doc__.splitlines()[0]}", flush=True)
            cases[name] = run_case(rig, CASES[name])
            if options.json:
                report = {"setup": setup, "cases": cases}
                options.json.write_text(json.dumps(report, indent=2) + "\n")
    return 1 if any(case["failure"] for case in cases.values()) else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    try:
        sys.exit(main())
    except NoServer as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
