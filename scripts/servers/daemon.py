"""A background program that does not outlive this process."""

import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

STOP_TIMEOUT = 30


class Daemon:
    def __init__(self, command: Sequence[str | Path], output: Path, **options: Any) -> None:
        # In a group of its own, so that Ctrl-C does not take it from under its clients.
        with output.open("ab") as file:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                **options,
            )
        # The guard's input ends when this process does, even by SIGKILL.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -s KILL -- -{self._process.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self, how: signal.Signals) -> None:
        with suppress(subprocess.TimeoutExpired):
            if how != signal.SIGKILL:
                self._process.send_signal(how)
                self._process.wait(STOP_TIMEOUT)
        self._guard.communicate()  # which kills whatever is left of the group
        self._process.wait()
