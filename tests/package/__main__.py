"""Install the last commit as a wheel and from a git URL, alone and with each extra, and use it."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from scripts.servers import S3, provide

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
EXTRAS = ["", *(name for name in DECLARED if name != "dev")]


def try_one(python: str, url: str, extra: str, env: dict[str, str]) -> bool:
    """It takes the newest dependencies, as a user would, and not the pinned ones."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("uses.py"), folder)
        commands = (
            [*UV, "venv", "--python", python, "venv"],
            [*UV, "pip", "install", "--python", "venv", f"plait[{extra}] @ {url}"],
            ["venv/bin/python", "uses.py", extra],
        )
        for command in commands:
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            if done.returncode:
                break
    verdict = f"FAILED\n{(done.stdout + done.stderr)[-3000:]}" if done.returncode else "ok"
    print(f"{python}, {url.partition(':')[0]}, {extra or 'no extra'}: {verdict}", flush=True)
    return not done.returncode


def main(pythons: list[str]) -> bool:
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PLAIT_", "PYTHON"))}
    with tempfile.TemporaryDirectory() as folder, provide(S3) as s3, ThreadPoolExecutor(2) as pool:
        subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
        subprocess.run([*UV, "build", "--wheel"], cwd=folder, check=True)
        [wheel] = Path(folder, "dist").glob("*.whl")
        cases = product(pythons, (wheel.as_uri(), f"git+{Path(folder).as_uri()}"), EXTRAS)
        return all([*pool.map(lambda case: try_one(*case, env | {"S3_URL": s3}), cases)])


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or [sys.executable]))
