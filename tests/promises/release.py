"""The source of the first release, from the project's history."""

import io
import subprocess
import tarfile
from pathlib import Path

FIRST = "3e23785"


def unpack_first_release(folder: Path) -> Path:
    root = Path(__file__).parents[2]
    found = subprocess.run(["git", "archive", FIRST], cwd=root, capture_output=True, check=False)
    assert not found.returncode, f"This test needs a clone that has the commit {FIRST}."
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder
