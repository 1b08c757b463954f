"""Provide the servers while a command runs or, with no command, until interrupted."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

from . import POSTGRES, RABBITMQ, S3, NoServer, provide


def main(command: list[str]) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    with provide(POSTGRES) as log, provide(RABBITMQ) as broker, ExitStack() as more:
        if command:  # the few tests that need S3 start it themselves
            return run(command, {POSTGRES.variable: log, RABBITMQ.variable: broker})
        try:
            print(f"export {S3.variable}='{more.enter_context(provide(S3))}'")
        except NoServer as error:
            print(f"{error}\nOnly the tests of files need it.", file=sys.stderr)
        print(f"export PLAIT_LOG='{log}'\nexport PLAIT_BROKER='{broker}'", flush=True)
        print("Ready. Ctrl-C stops what was started here and deletes its data.", file=sys.stderr)
        with suppress(KeyboardInterrupt):
            while True:
                signal.pause()
        return 0


def run(command: list[str], urls: dict[str, str]) -> int:
    process = subprocess.Popen(command, env=os.environ | urls)
    try:
        return process.wait()
    except KeyboardInterrupt:
        # Ctrl-C reaches the command too, and it needs the servers to clean up.
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.terminate()
        raise


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except NoServer as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
