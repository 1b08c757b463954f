"""Run the rounds and print the tables. Progress goes to stderr."""

import json
import os
import platform
import signal
import sys
from contextlib import ExitStack

from scripts.servers import POSTGRES, RABBITMQ, NoServer, provide

from . import peers
from .measure import Bench, Failed
from .options import parse
from .plot import svg
from .results import Results
from .systems import POSTGRESQL
from .tables import markdown


def run_round(bench: Bench, results: Results, number: int) -> None:
    # Every other round goes backwards, so that a drift in the machine's speed favours nobody.
    systems = results.systems if number % 2 else results.systems[::-1]
    for workload in results.workloads:
        for system in systems:
            key = system.name, workload.name
            if key in results.failures or key not in results.cells:
                continue
            try:
                sample = bench.measure(system, workload)
                results.samples.setdefault(key, []).append(sample)
                outcome = f"{sample.steps_per_second:,.0f} steps/s"
            except Failed as error:
                outcome = results.failures[key] = str(error)
            print(f"round {number}, {workload.name}, {system.name}: {outcome}", file=sys.stderr)


def main() -> int:
    options = parse()
    systems = options.systems
    with_peers = any(system.peer for system in systems)
    setup = {
        "rounds": options.rounds,
        "cores": os.cpu_count(),
        "Python": platform.python_version(),
        "concurrency": options.concurrency,
    }
    if with_peers:
        setup |= {"peer API": options.peer_api, **peers.versions()}
    results = Results(systems, options.workloads, options.cells, setup)
    python = peers.install() if with_peers else None
    with ExitStack() as stack:
        postgres = broker = ""
        if any(system.database == POSTGRESQL for system in systems):
            postgres = stack.enter_context(provide(POSTGRES))
        if any(system.distributed for system in systems):
            broker = stack.enter_context(provide(RABBITMQ))
        bench = Bench(
            postgres, broker, python, options.peer_api, options.concurrency, options.timeout
        )
        for number in range(1, options.rounds + 1):
            run_round(bench, results, number)
    print(markdown(results))
    if options.json:
        options.json.write_text(json.dumps(results.plain(), indent=2) + "\n")
    if options.plot:
        options.plot.write_text(svg(results))
    return 1 if results.failures else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    try:
        sys.exit(main())
    except NoServer as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
