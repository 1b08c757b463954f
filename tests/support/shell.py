"""The `plait` command, typed in a folder of the test's own."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Shell:
    folder: Path
    env: dict[str, str] = field(default_factory=dict)

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(textwrap.dedent(text))
        return self.folder / name

    def __call__(self, line: str, *, exits: int = 0, stdin: str = ""):
        done = subprocess.run(
            [sys.executable, "-m", *shlex.split(line)],
            cwd=self.folder,
            env=os.environ | self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == exits, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, line: str, *, exits: int = 0):
        return json.loads(self(f"{line} --json", exits=exits).stdout)


def offered(output: str) -> list[str]:
    """The commands that the output says to type next."""
    return [line.strip() for line in output.splitlines() if line.startswith("  plait ")]
