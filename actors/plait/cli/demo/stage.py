"""The demo's folder and its worker processes. Neither outlives it, unless `--dir` is given."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Final

from plait import Client, InvalidSetting, PlaitError, Snapshot

PLAIT: Final = (sys.executable, "-m", "plait")
_PATIENCE: Final = 60.0


@contextmanager
def stage(folder: Path | None) -> Iterator[None]:
    """Work in an empty folder with Plait's defaults, far from the user's own log and broker."""
    for name in [name for name in os.environ if name.startswith(("PLAIT_", "REFUND_DESK_"))]:
        del os.environ[name]
    with ExitStack() as stack:
        # Unwind, as for Ctrl-C. Windows has no SIGHUP.
        for number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}:
            before = signal.signal(number, signal.default_int_handler)
            stack.callback(signal.signal, number, before)
        if folder is None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="plait-demo-")))
        _require_empty(folder)
        stack.enter_context(chdir(folder))
        yield


def _require_empty(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        flaw = "it is not empty" if any(folder.iterdir()) else None
    except OSError as error:
        flaw = error.strerror
    if flaw:
        raise InvalidSetting(f"The demo cannot use {str(folder)!r}: {flaw}. Name a new folder.")


class DemoWorker:
    """A real `plait worker`, for as long as its `with` block lasts."""

    def __init__(self, number: int, app: str, env: dict[str, str] | None = None) -> None:
        self._output = Path(f"worker-{number}.log")
        with self._output.open("wb") as output:
            self._process = subprocess.Popen(
                [*PLAIT, "worker", app],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | (env or {}),
            )
        self.pid = self._process.pid

    def __enter__(self) -> "DemoWorker":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def until(self, run: str, condition: Callable[[Snapshot], bool], longer: float = 0) -> Snapshot:
        return asyncio.run(self._until(run, condition, time.monotonic() + _PATIENCE + longer))

    async def _until(
        self, run: str, condition: Callable[[Snapshot], bool], deadline: float
    ) -> Snapshot:
        async with Client() as client:
            while not condition(snapshot := await client.run(run).snapshot()):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    said = self._output.read_text(errors="replace")[-2000:]
                    raise PlaitError(f"The demo's worker has stopped or is stuck. It said:\n{said}")
                await asyncio.sleep(0.02)
        return snapshot
