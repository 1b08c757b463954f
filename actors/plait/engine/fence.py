"""A process that is frozen past its lease ends itself, so that its tools cannot act late.

One long call in C stops every thread, so neither timer here needs Python to run.
"""

import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Final

from plait.diagnostics import logger
from plait.engine.lease import Lease
from plait.engine.routing import RoutingCode

_SHORTEST: Final = 1.0  # a busy machine can keep a process waiting for less
_TO_PRINT: Final = 0.25
_STDERR: Final = 2
_FROZEN: Final = (
    "PLAIT: this worker was frozen past its lease, and ended itself so that no tool acts twice. "
    "One of the threads listed here held the GIL: look for your own code at the top of one. "
    "Move that call to a subprocess, or raise PLAIT_LEASE."
)


@contextmanager
def fenced(lease: Lease, routing: RoutingCode) -> Iterator[None]:
    stop = threading.Event()
    # faulthandler prints nothing but frames, so the explanation is the name of one.
    watch = FunctionType(_watch.__code__.replace(co_name=_FROZEN), globals())
    thread = threading.Thread(target=watch, args=(lease, routing, stop), name="plait-fence")
    thread.daemon = True
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _watch(lease: Lease, routing: RoutingCode, stop: threading.Event) -> None:
    while True:
        # It is put off whether or not the lease was renewed: an outage of the log is no freeze.
        _end_in(max(lease.left(), 0.8 * lease.length, _SHORTEST))
        if stop.wait(lease.length / 10):
            break
        if (call := routing.under_way) and time.monotonic() - call.since > max(
            lease.length, _SHORTEST
        ):
            logger().error(
                "routing code has blocked this worker for a whole lease, so it ends itself. "
                "Move slow work into a node",
                run=call.run,
                code=call.code,
            )
            faulthandler.dump_traceback(_STDERR)
            sys.stdout.flush()
            os._exit(1)
    faulthandler.cancel_dump_traceback_later()
    _set_alarm(0)


def _end_in(seconds: float) -> None:
    faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)
    # A process that was stopped would run on while it prints. The signal ends it before that.
    _set_alarm(seconds + _TO_PRINT)


def _set_alarm(seconds: float) -> None:
    if hasattr(signal, "setitimer") and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
        signal.setitimer(signal.ITIMER_REAL, seconds)
