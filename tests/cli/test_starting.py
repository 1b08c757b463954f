"""What a new user types first."""

import re
import subprocess
import sys
from typing import get_args

import pytest

from plait.cli.commands import MODULES
from plait.cli.project import Way
from tests.cli.test_commands import APP
from tests.support.shell import Shell


@pytest.mark.parametrize("way", get_args(Way))
def test_init_writes_a_project_whose_commands_and_tests_work(tmp_path, way):
    printed = Shell(tmp_path)(f"plait init 'my desk' --way {way}").stdout
    shell = Shell(tmp_path / "my desk")
    assert "cd 'my desk'" in printed
    readme = (shell.folder / "README.md").read_text()
    for line in re.findall(r"^ *(plait [^#\n]+)", printed + readme, re.MULTILINE):
        shell(line)
    assert shell.json("plait show T-1")["status"] == "completed"
    assert (shell.folder / "bank.txt").read_text().strip()
    assert " passed" in shell("pytest -q").stdout

    app = shell.folder / "app.py"
    app.write_text(re.sub(r"if \S+ in payments\(\)", "if False", app.read_text()))
    failed = subprocess.run([sys.executable, "-m", "pytest"], cwd=shell.folder, capture_output=True)
    assert b"FAILED test_app.py::test_a_kill_anywhere_pays_once" in failed.stdout


def test_init_overwrites_nothing(tmp_path):
    shell = Shell(tmp_path)
    mine = shell.write("app.py", "mine")
    assert "has app.py already" in shell("plait init", exits=2).stderr
    assert "is a file" in shell("plait init app.py", exits=2).stderr
    assert "Cannot write" in shell("plait init app.py/below", exits=2).stderr
    assert (list(tmp_path.iterdir()), mine.read_text()) == ([mine], "mine")


@pytest.mark.parametrize(
    ("typed", "told"),
    [("sho r", "`plait show`"), ("app.py", "`plait run app.py`"), ("--log x ls", "after the")],
)
def test_a_mistyped_command_gets_a_hint(tmp_path, typed, told):
    assert told in Shell(tmp_path)(f"plait {typed}", exits=2).stderr


def test_help_and_version(tmp_path):
    shell = Shell(tmp_path)
    assert re.findall(r"^  (\w[\w-]*)", shell("plait --help").stdout, re.MULTILINE) == list(MODULES)
    assert re.fullmatch(r"plait \d+\.\d+\.\d+\n", shell("plait --version").stdout)


def test_help_and_ls_leave_the_slow_libraries_out(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    shell("plait run app.py --id listed")
    shell.env["PYTHONPROFILEIMPORTTIME"] = "1"

    def imported(done):
        return set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))

    slow = {"plait.client", "structlog", "rich", "cryptography", "asyncpg", "aio_pika"}
    assert not imported(shell("plait --help")) & {*slow, "typer", "pydantic", "asyncio"}
    assert "listed" in (ls := shell("plait ls")).stdout
    assert imported(ls) & {*slow, "typer"} == {"typer"}
