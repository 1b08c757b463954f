"""What a forked worker does. The fork server imports this once, so that workers start warm."""

import multiprocessing
import os
import runpy
import sys
import threading
from importlib import import_module

for module in (
    "cli.running",
    "runtime",
    "store.sqlite.database",
    "store.postgres.database",
    "dispatch.brokers.rabbitmq",
):
    import_module(f"plait.{module}")


def plait(arguments: list[str], env: dict[str, str], folder: str, output: str) -> None:
    os.chdir(folder)
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    threading.Thread(target=_end_with_the_campaign, daemon=True).start()
    sys.argv[1:] = arguments
    runpy.run_module("plait", run_name="__main__")


def _end_with_the_campaign() -> None:
    multiprocessing.parent_process().join()
    os._exit(1)
