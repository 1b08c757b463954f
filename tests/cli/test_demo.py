"""`plait demo`, with its real workers and its real kill."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from plait import Client, PlaitError
from plait.cli.demo import ledger, story

DEMO = [sys.executable, "-m", "plait", "demo"]


def workers(output: str) -> list[int]:
    return [int(pid) for pid in re.findall(r"starts \(pid (\d+)\)", output)]


class Terminal:
    """The demo at a pseudo-terminal, with `folder` as the temporary directory."""

    def __init__(self, folder: Path) -> None:
        self.keys, screen = pty.openpty()
        self.process = subprocess.Popen(
            DEMO,
            stdin=screen,
            stdout=screen,
            stderr=screen,
            env=os.environ | {"TMPDIR": str(folder)},
            start_new_session=True,
        )
        os.close(screen)
        self.output = ""

    def read(self, until: str | None = None) -> None:
        with suppress(OSError):  # how Linux says that the other end has closed
            while until is None or until not in self.output:
                assert select.select([self.keys], [], [], 60)[0], self.output
                if not (chunk := os.read(self.keys, 4096)):
                    break
                self.output += chunk.decode(errors="replace")
        assert until is None or until in self.output, self.output

    def finish(self) -> int:
        self.read()
        return self.process.wait(30)


@pytest.fixture
def asked(tmp_path: Path) -> Iterator[Terminal]:
    """The demo at its question. However it ends, it must leave no process and no file."""
    terminal = Terminal(tmp_path)
    try:
        terminal.read(until="[Y/n]")
        yield terminal
        assert "Traceback" not in terminal.output
        assert workers(terminal.output)
        assert not any(map(psutil.pid_exists, workers(terminal.output)))
        assert not list(tmp_path.iterdir())
    finally:
        with suppress(ProcessLookupError):
            os.killpg(terminal.process.pid, signal.SIGKILL)
        terminal.process.wait()
        os.close(terminal.keys)


async def test_without_a_terminal_it_approves_is_killed_and_pays_once(tmp_path: Path):
    folder, own_log = tmp_path / "kept here", tmp_path / "mine.db"
    done = subprocess.run(
        [*DEMO, "--dir", folder],
        env=os.environ | {"PLAIT_LOG": f"sqlite:///{own_log}", "PLAIT_LEASE": "nonsense"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for words in "stand-in", "refunds.md", "SIGKILL", "find_policy", "holds one payment":
        assert words in done.stdout
    assert [psutil.pid_exists(pid) for pid in workers(done.stdout)] == [False, False]
    assert not own_log.exists()

    [payment] = map(json.loads, (folder / "ledger.jsonl").read_text().splitlines())
    async with Client(log=f"sqlite:///{folder / 'plait.db'}") as client:
        events = await client.run("T-1").events()
        assert (await client.run("T-1").result())["receipt"] == payment["receipt"]
    outcomes = [each.data for each in events if (each.type, each.node) == ("outcome", "pay")]
    assert [(each["result"], "check" in each) for each in outcomes] == [
        ("lost", False),
        ("success", True),
    ]


@pytest.mark.parametrize(
    ("answer", "ending", "started"), [(b"y\n", "holds one payment", 2), (b"no\n", "is empty", 1)]
)
def test_at_a_terminal_it_asks(asked: Terminal, answer: bytes, ending: str, started: int):
    os.write(asked.keys, answer)
    assert asked.finish() == 0, asked.output
    assert ending in asked.output
    assert len(workers(asked.output)) == started


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_an_interrupt_leaves_nothing_behind(asked: Terminal, number: signal.Signals):
    asked.process.send_signal(number)  # to the demo alone, so that it has to end its worker
    assert asked.finish() != 0


def test_a_folder_in_use_is_refused(tmp_path: Path):
    (tmp_path / "plait.db").write_text("mine")
    done = subprocess.run([*DEMO, "--dir", tmp_path], capture_output=True, text=True)
    assert done.returncode != 0
    assert "empty" in done.stderr and "Traceback" not in done.stderr
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("payments", [0, 2])
def test_a_wrong_ledger_fails_the_demo(payments: int, tmp_path: Path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(payments):
        ledger.transfer("T-1", 120, "key")
    end = SimpleNamespace(status="completed", state={"receipt": "R-0001"})
    with pytest.raises(PlaitError, match=f"holds {payments} payments"):
        story._audit(end, expected=1)
