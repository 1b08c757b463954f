"""A program written against a release keeps working."""

import re
from pathlib import Path

import pytest

import plait
from plait.cli import listing
from plait.cli.commands import MODULES
from scripts.manual import api
from tests.promises import surface

DOCS = Path(__file__).parents[2] / "docs"


def test_nothing_released_is_removed_or_narrowed():
    assert surface.breaks(surface.released(), surface.facts()) == []


def test_nothing_becomes_public_by_accident():
    new = sorted(surface.facts() - surface.released())
    assert new == [], "If these are meant for good, run: python -m tests.promises.surface"


def before(a: int | str, b=1, *, c=None): ...


@pytest.mark.parametrize(
    ("after", "told"),
    [
        ("a: int | str, b=1, *, c=None, d=None", None),
        ("a: int | str | bytes = 0, b=1, c=None", None),
        ("a: int, b=1, *, c=None", "lost: f() takes a as str"),
        ("a: int | str, *, b=1, c=None", "lost: f() takes b at 1"),
        ("a: int | str, b=2, *, c=None", "lost: f() defaults b to 1"),
        ("a: int | str, b=1", "lost: f() takes c="),
        ("a: int | str, b=1, *, c", "new: f() requires c"),
    ],
)
def test_a_signature_may_widen_and_not_narrow(after, told):
    exec(f"def after({after}): ...", made := {})
    old, new = (set(surface.call_facts("f", each)) for each in (before, made["after"]))
    assert surface.breaks(old, new) == ([told] if told else [])


def test_a_lost_method_flag_or_route_is_caught(monkeypatch):
    from plait.web.api import acting

    monkeypatch.delattr(plait.Run, "pause")
    monkeypatch.setattr(listing, "ls", lambda: None)
    monkeypatch.setattr(acting.router, "routes", acting.router.routes[1:])
    assert set(surface.breaks(surface.released(), surface.facts())) >= {
        "lost: plait.Run.pause",
        "lost: $ plait ls takes --json",
        "lost: POST /api/v1/runs",
    }


def test_every_command_takes_json():
    commands = {fact for fact in surface.facts() if re.fullmatch(r"\$ plait \w+( \w+)?", fact)}
    leaves = {each for each in commands if not any(x.startswith(f"{each} ") for x in commands)}
    assert {each for each in leaves if f"{each} takes --json" not in surface.released()} == set()


def test_the_manual_has_every_command_and_error():
    text = "".join((DOCS / page).read_text() for page in ("reference.md", "cli.md"))
    kinds = [each for name in plait.__all__ if isinstance(each := getattr(plait, name), type)]
    errors = [each.__name__ for each in kinds if issubclass(each, Exception)]
    assert [name for name in [*errors, *MODULES] if not re.search(f"`{name}\\b", text)] == []


def test_the_api_reference_is_up_to_date_and_explains_every_name():
    page = api.page()
    assert unexplained(page) == []
    assert page == api.PAGE.read_text("utf-8"), "Run: python -m scripts.manual.api"


class Bare:
    def explained(self) -> None:
        """It does nothing."""

    def bare(self) -> None: ...


def test_a_name_without_a_docstring_is_caught(monkeypatch):
    monkeypatch.setattr(surface, "is_ours", lambda thing: thing is Bare)
    page = "\n\n".join(api.entry("Bare", Bare))
    assert unexplained(page) == ["Bare", "Bare.bare"]


def unexplained(page: str) -> list[str]:
    entries = re.split(r"(?m)^#{3,4} `", page)
    return [each.partition("`")[0] for each in entries if api.UNDOCUMENTED in each]
