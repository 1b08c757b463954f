"""The manual's code runs, and its links lead somewhere.

A page's `python` blocks run in order, as one file, in an empty folder. One whose first line is
`# NAME.py` is also saved under that name. Then the `$ plait …` lines of its `console` blocks run
there, through the shell, and must exit 0.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)[^\n]*\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page: Path, language: str) -> list[str]:
    return [code for marked, code in FENCE.findall(page.read_text()) if marked == language]


def commands(page: Path) -> list[str]:
    lines = "".join(blocks(page, "console")).replace("\\\n", " ").splitlines()
    return [line.removeprefix("$ ") for line in lines if line.startswith("$ plait ")]


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        url = urlsplit(link)
        if not url.scheme:
            target = page.parent / unquote(url.path) if url.path else page
            has_anchor = url.fragment and target.suffix == ".md"
            if not target.exists() or (has_anchor and url.fragment not in anchors(target)):
                broken.append(link)
    return broken


def run_page(page: Path, folder: Path) -> None:
    def shell(line: str) -> None:
        done = subprocess.run(
            ["sh", "-c", f'plait() {{ "$PYTHON" -m plait "$@"; }}; {line}'],
            cwd=folder,
            env=os.environ | {"PYTHON": sys.executable},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, f"{page.name}: {line}\n{done.stdout}{done.stderr}"

    folder.mkdir()
    code = blocks(page, "python")
    for block in code:
        if named := re.match(r"# (\w+\.py)\n", block):
            (folder / named[1]).write_text(block)
    if code:
        (folder / "_page.py").write_text("\n\n".join(code))
        shell(f"exec {shlex.quote(sys.executable)} _page.py")
    for line in commands(page):
        shell(line)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") or commands(page)],
    ids=lambda page: page.name,
)
def test_a_page_runs(page: Path, tmp_path: Path):
    run_page(page, tmp_path / "empty")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page: Path):
    assert broken_links(page) == []


@pytest.mark.parametrize(
    "text", ["```python\nraise KeyError\n```\n", "```console\n$ plait show nothing\n```\n"]
)
def test_a_wrong_page_is_caught(text: str, tmp_path: Path):
    (page := tmp_path / "wrong.md").write_text(f"# Here\n{text}[a](#here) [b](#no) [c](gone.md)\n")
    assert broken_links(page) == ["#no", "gone.md"]
    with pytest.raises(AssertionError, match=r"wrong\.md"):
        run_page(page, tmp_path / "empty")
