"""Processes that are always killed, along with whatever they have started."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import psutil

CAN_FORK: Final = sys.platform == "linux"  # macOS has fork, but its own libraries do not survive it


def kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for child in process.children(recursive=True) if _may_have_children(process) else ():
            with suppress(psutil.Error):
                child.kill()
    _kill_group(pid)
    with suppress(psutil.Error):
        psutil.Process(pid).kill()


def _may_have_children(process: psutil.Process) -> bool:
    """Listing them reads every process of the machine, which would blur the moment of a kill."""
    if sys.platform == "linux" and process.pid == os.getpid():
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return process.status() != psutil.STATUS_ZOMBIE


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def run_process(
    work: Callable[..., None], args: tuple[Any, ...], output: Path, limit: float, *, fork: bool
) -> bool:
    """Whether it ended within the limit."""
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    process = context.Process(target=_main, args=(work, args, output))
    process.start()
    try:
        # `join` would wait for a pipe that the process's own children may hold open.
        watched, end = psutil.Process(process.pid), time.monotonic() + limit
        with suppress(psutil.NoSuchProcess):
            while watched.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > end:
                    return False
                time.sleep(0.003)
        return True
    finally:
        kill_tree(process.pid)  # it is not reaped yet, so the id is still its own
        process.join()
        process.close()


def _main(work: Callable[..., None], args: tuple[Any, ...], output: Path) -> None:
    gc.freeze()  # a collection would copy every page that a fork shares
    if sys.platform != "win32":
        os.setsid()
    sys.stdout = sys.stderr = output.open("a", buffering=1, encoding="utf-8", errors="replace")
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    work(*args)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        kill_tree(os.getpid())
