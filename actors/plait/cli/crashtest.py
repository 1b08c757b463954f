"""`crashtest`."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer

from plait.cli.json_input import read_json
from plait.cli.options import App, Files, Input, Json, Tenant, pairs
from plait.cli.terminal import say, say_json
from plait.settings import Settings

if TYPE_CHECKING:
    from plait.testing.crash import Report

_VERDICTS: Final = {
    "same": ("same", "good"),
    "needs_person": ("needs a person", "warn"),
    "not_reached": ("not reached", "quiet"),
    "failed": ("FAILED", "bad"),
}


def _function(help: str) -> Any:
    return typer.Option(metavar="FUNC", help=f"{help} A name in APP, or file.py:name.")


def crashtest(
    app: App,
    input: Input = None,
    file: Files = None,
    tenant: Tenant = None,
    answer: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=JSON",
            help="The answer to give a wait. Repeat the flag for further answers.",
        ),
    ] = None,
    effects: Annotated[
        str | None, _function("A function that lists or counts all effects so far.")
    ] = None,
    deps: Annotated[
        str | None, _function("A function that makes ctx.deps in each process.")
    ] = None,
    setup: Annotated[str | None, _function("A function to run before each trial.")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Do not compare this field.")
    ] = None,
    timeout: Annotated[str, typer.Option(help="The time limit for each process.")] = "60s",
    no_fork: Annotated[
        bool,
        typer.Option(
            "--no-fork",
            help="Start each process afresh. Use it if your app starts threads when it "
            "is imported.",
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Kill a run at every point, resume it, and compare with a clean run. Its tools really run."""
    from plait.testing import crash
    from plait.testing.crash.processes import CAN_FORK

    most = Settings.read().max_value
    given = None if input is None else read_json(input, "--input", most)
    answers = [
        (name, read_json(value, f"--answer {name}", most))
        for each in answer or ()
        for name, value in pairs([each], "--answer").items()
    ]
    warning = "Tools and models really run, for every boundary. Point them at test systems."
    say((warning, "warn"), err=True)
    with redirect_stdout(sys.stderr if json else sys.stdout):
        report = crash.crashtest(
            app,
            given,
            tenant=tenant,
            files=file or (),
            answers=answers,
            effects=effects,
            deps=deps,
            setup=setup,
            ignore=ignore or (),
            timeout=timeout,
            fork=CAN_FORK and not no_fork,
            progress=_show,
        )
        first, *rest = str(report).split("\n")
        say()
        say((first, "good" if report else "bad"))
        for line in rest:
            say(line)
    if json:
        say_json(report.as_json())
    raise typer.Exit(0 if report else 1)


def _show(report: "Report") -> None:
    if not report.trials:
        say(f"Clean run: {report.status}. Tool calls: {_calls(report.tool_calls)}.")
        say((_row("", "Killed", "Recovery", "Result") + "Tool calls", "title"))
        return
    trial = report.trials[-1]
    word, tone = _VERDICTS[trial.verdict]
    start = _row(f"{len(report.trials)}/{report.boundaries}", str(trial.boundary), trial.recovery)
    say(start, (f"{word:<16}", tone), _calls(trial.tool_calls))


def _row(*cells: str) -> str:
    return "".join(f"{cell:<{n}} " for cell, n in zip(cells, (7, 52, 21, 15), strict=False))


def _calls(calls: dict[str, int]) -> str:
    return ", ".join(f"{tool} {count}" for tool, count in sorted(calls.items())) or "none"
