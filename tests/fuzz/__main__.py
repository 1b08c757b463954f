"""Run the fuzz tests in rounds, each with a seed of its own, until the time is up."""

import argparse
import secrets
import subprocess
import sys
import time

parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
parser.add_argument("seconds", nargs="?", type=int, default=60, help="then no round begins")
parser.add_argument("--seed", type=int, default=secrets.randbits(32), help="of the first round")
options = parser.parse_args()
end, seed = time.monotonic() + options.seconds, options.seed
while True:
    print(f"seed {seed}", flush=True)
    pytest = ["pytest", "-qx", "--tb=short", "tests/fuzz", "--hypothesis-profile=fuzz"]
    if subprocess.call([sys.executable, "-m", *pytest, f"--hypothesis-seed={seed}"]):
        sys.exit(f"To see it again: scripts/fuzz 0 --seed {seed}")
    if time.monotonic() >= end:
        break
    seed += 1
