"""The one package that a folder's tests pin in their `package.json`."""

import fcntl
import json
import shutil
import subprocess
from pathlib import Path

import pytest


def install(folder: Path) -> Path:
    """Returns where the package is."""
    [(name, version)] = json.loads((folder / "package.json").read_text())["dependencies"].items()
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.fail(f"These tests need the package {name}. Install Node 20 or later, with npm.")
    done = folder / "node_modules" / f".installed-{version}"
    with open(folder / "package.json") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the tests run in several processes
        if not done.exists():
            options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options], cwd=folder, check=True, timeout=200)
            done.write_text(name)
    return folder / "node_modules" / name
