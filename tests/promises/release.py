"""Earlier releases, from the project's history."""

import io
import subprocess
import tarfile
from pathlib import Path

FIRST = "3e23785"  # schema 1
RELEASES = (FIRST, "f4e8592")


def unpack(folder: Path, commit: str = FIRST) -> dict[str, str]:
    """Returns the environment in which Python imports that release."""
    root = Path(__file__).parents[2]
    found = subprocess.run(["git", "archive", commit], cwd=root, capture_output=True, check=False)
    assert not found.returncode, f"This test needs a clone that has the commit {commit}."
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "actors")}
