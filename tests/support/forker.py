"""Imports Plait once, then forks a `python -m plait` for each request, one after another.

A test that kills dozens of workers would otherwise spend its time on imports.
"""

import json
import os
import runpy
import sys
from importlib import import_module

if __name__ == "__main__":
    for module in (
        "cli",
        "cli.running",
        "runtime",
        "store.sqlite.database",
        "store.postgres.database",
        "dispatch.brokers.rabbitmq",
    ):
        import_module(f"plait.{module}")
    for line in sys.stdin:
        arguments, env, output = json.loads(line)
        if pid := os.fork():
            print(pid, flush=True)
            os.waitpid(pid, 0)
            continue
        os.environ.update(env)
        for stream in (1, 2):
            os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
        sys.argv[1:] = arguments
        runpy.run_module("plait", run_name="__main__")
        break
