"""Break private servers and real workers under load, and check that nothing is repeated or lost."""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import TimeoutExpired

from scripts.servers import POSTGRES, RABBITMQ, NoServer
from scripts.servers.native import Postgres, RabbitMQ
from scripts.servers.programs import locate
from tests.campaign.phases import FULL, NAMED, SHORT
from tests.campaign.stage import Stage
from tests.campaign.verdict import HEADING

PHASE_LIMIT = 600


def main() -> int:
    parser = argparse.ArgumentParser("scripts/campaign", description=__doc__)
    parser.add_argument("--short", action="store_true", help="fewer phases, and fewer faults")
    parser.add_argument(
        "--only", action="append", choices=NAMED, metavar="PHASE", help=", ".join(NAMED)
    )
    options = parser.parse_args()
    usual = SHORT if options.short else FULL
    names = options.only or [name for name, phase in NAMED.items() if phase in usual]
    for name in [name for name in os.environ if name.startswith("PLAIT_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))

    with ExitStack() as stack:
        servers = Postgres(locate(POSTGRES)), RabbitMQ(locate(RABBITMQ))
        for server in servers:
            stack.callback(server.remove)
            server.start()
            print(f"{server.kind.name}: {locate(server.kind)}", file=sys.stderr)
        print(HEADING, flush=True)
        passed = [play(name, *servers, options.short) for name in names]
    return 0 if all(passed) else 1


def play(name: str, postgres: Postgres, rabbitmq: RabbitMQ, short: bool) -> bool:
    stage = Stage(postgres, rabbitmq, Path(tempfile.mkdtemp(prefix=f"plait-{name}-")), short)
    began = time.monotonic()
    try:
        asyncio.run(asyncio.wait_for(NAMED[name](stage), PHASE_LIMIT))
    except (AssertionError, TimeoutError, TimeoutExpired, NoServer) as error:
        print(f"{name} was cut short: {error!r}\nIts logs are in {stage.folder}", file=sys.stderr)
        return False
    verdict = stage.verdict
    print(verdict.row(name), flush=True)
    for line in (f"took {time.monotonic() - began:.0f} s", *verdict.notes):
        print(f"  {line}", file=sys.stderr)
    if verdict.passed:
        shutil.rmtree(stage.folder)
    else:
        problems = *verdict.stuck[:5], *verdict.findings[:5]
        print(
            *problems, f"{name} failed. Its logs are in {stage.folder}", sep="\n", file=sys.stderr
        )
    return verdict.passed


if __name__ == "__main__":
    try:
        sys.exit(main())
    except NoServer as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
