"""The manual's code runs, and its links lead somewhere.

A page's `python` blocks run in order, as one file, in an empty folder. One whose first line is
`# NAME.py` is also saved under that name. Then the `$ plait …` lines of its `console` blocks run
there, through the shell, and must exit 0. The tutorial is followed block by block.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from scripts.manual import hooks

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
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


def shell(page: Path, folder: Path, line: str) -> str:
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
    return done.stdout


def run_page(page: Path, folder: Path) -> None:
    folder.mkdir()
    code = blocks(page, "python")
    for block in code:
        if named := re.match(r"# (\w+\.py)\n", block):
            (folder / named[1]).write_text(block)
    if code:
        (folder / "_page.py").write_text("\n\n".join(code))
        shell(page, folder, f"exec {shlex.quote(sys.executable)} _page.py")
    for line in commands(page):
        shell(page, folder, line)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and (blocks(page, "python") or commands(page))],
    ids=lambda page: page.name,
)
def test_a_page_runs(page: Path, tmp_path: Path):
    run_page(page, tmp_path / "empty")


@pytest.mark.timeout(300)
def test_the_tutorial_goes_as_it_says(tmp_path: Path):
    app, source, crash_tests = tmp_path / "refund.py", "", []
    for language, block in FENCE.findall(TUTORIAL.read_text()):
        if language == "console":
            for line in block.splitlines():
                output = shell(TUTORIAL, tmp_path, line.removeprefix("$ "))
                crash_tests += [output] * ("crashtest" in line)
        elif stub := re.match(r".*in place of the (\w+ stub)\n", block):
            [line] = [line for line in source.splitlines() if line.endswith(f"  # {stub[1]}")]
            source = source.replace(line, block)
        else:
            source += block
        app.write_text(source)
    assert ["needs a person" in output for output in crash_tests[1:]] == [True, False, False]
    assert '"completed"' in shell(TUTORIAL, tmp_path, "plait show T-3 --json")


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


def test_the_site_points_links_at_its_own_copies(monkeypatch):
    text = "[a](../README.md#limits) [b](../examples/flow.py) [c](../examples) [d](cli.md)"
    untouched = " `[e](../README.md)` [f](gone.md) [g](https://example.org/) [h](#here)"
    monkeypatch.setattr(hooks, "markdown", lambda source: text + untouched)
    assert hooks.relinked(TUTORIAL, found := []) == (
        "[a](index.md#limits) [b](repository/examples/flow.py.md) "
        f"[c](repository/examples/index.md) [d](cli.md){untouched}"
    )
    assert found == [ROOT / "README.md", ROOT / "examples" / "flow.py", ROOT / "examples"]
