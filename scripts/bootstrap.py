"""`bootstrap.py FOLDER [EXTRAS]` installs Plait into a virtual environment, unless it is fresh."""

import fcntl
import hashlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = ROOT / "pyproject.toml"
CONSTRAINTS = ROOT / "constraints.txt"


def bootstrap(folder: str, extras: str = "") -> None:
    venv = ROOT / folder
    python, stamp = venv / "bin" / "python", venv / "installed"
    # The path is part of it because an environment does not survive being moved.
    target = f"{ROOT}[{extras}]" if extras else str(ROOT)
    recipe = target.encode() + PROJECT.read_bytes() + CONSTRAINTS.read_bytes()
    digest = hashlib.sha256(recipe).hexdigest()
    if python.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing Plait into {venv}", file=sys.stderr)
    run(sys.executable, "-m", "venv", *([] if python.exists() else ["--clear"]), venv)
    pip = [python, "-m", "pip", "--disable-pip-version-check", "--quiet"]
    install = ["install", "--constraint", CONSTRAINTS, "--editable", target]
    # uv takes seconds where pip takes minutes, but does not read pip's settings, such as an index.
    uv = [python, "-m", "uv", "--quiet", "pip", *install, "--python", python]
    if not (succeeds(*pip, "install", "uv") and succeeds(*uv)):
        run(*pip, *install)
    stamp.write_text(digest)


def succeeds(*command: str | Path) -> bool:
    # Standard output belongs to the script that called us.
    return not subprocess.run(command, stdout=sys.stderr).returncode


def run(*command: str | Path) -> None:
    if not succeeds(*command):
        sys.exit(f"This command failed: {' '.join(map(str, command))}")


if __name__ == "__main__":
    with open(__file__) as lock:  # two scripts may start at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        bootstrap(*sys.argv[1:])
