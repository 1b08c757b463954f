"""The peers' own virtual environment, which is made once for each set of pins."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait/peers"


def install() -> Path:
    """The Python that has the peers: the same version as this one."""
    digest = hashlib.sha256(REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()
    folder = CACHE / digest[:12]
    python, finished = folder / "bin/python", folder / "finished"
    if not (finished.exists() and python.exists()):
        print(f"Installing the peers in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip = [python, "-m", "pip", "--disable-pip-version-check"]
        if subprocess.run([*pip, "install", "-qr", REQUIREMENTS], stdout=sys.stderr).returncode:
            sys.exit("The peers could not be installed. `--systems plait` runs without them.")
        finished.touch()
    return python


def versions() -> dict[str, str]:
    pins = (line.partition("==") for line in REQUIREMENTS.read_text().splitlines())
    named = ("langgraph", "langgraph-checkpoint-sqlite", "langgraph-checkpoint-postgres", "dbos")
    return {name: version for name, _, version in pins if name in named}
