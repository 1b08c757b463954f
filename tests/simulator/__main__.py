"""`python -m tests.simulator --seeds 100000` runs many seeds, and `--seed N` tells one's story."""

import argparse
import os
import sys
import time
from collections import Counter
from multiprocessing import Pool

from tests.simulator.simulation import simulate, summarise


def tell(seed: int) -> int:
    result = simulate(seed)
    for event in result.events:
        about = (event.seq, f"{event.time % 1000:.3f}", event.actor, event.type, event.step or "")
        print(event.run, *about, event.node or "", event.data)
    print(*result.faults, f"digest {result.digest}", sep="\n")
    return bool(result.faults)


def campaign(seeds: range, processes: int) -> int:
    began, failed, seen = time.monotonic(), 0, Counter[str]()
    with Pool(processes) as pool:
        for done, (seed, faults, counts) in enumerate(pool.imap(summarise, seeds, 20), start=1):
            seen += counts
            if faults:
                failed += 1
                print(f"seed {seed}: {faults[0][:300]}", flush=True)
            if done % 1000 == 0 or done == len(seeds):
                took = time.monotonic() - began
                print(f"{done:,} seeds in {took:.0f} s, {failed} failed; {dict(seen)}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--seeds", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.seeds)
    sys.exit(campaign(seeds, given.processes) if given.seed is None else tell(given.seed))
