"""`init`."""

import shlex
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Final, Literal

from plait.cli.options import Json, argument, option
from plait.cli.terminal import say, say_json
from plait.extras import install_command
from plait.protocol.errors import Conflict, InvalidValue

Way = Literal["graph", "flow", "agent", "langgraph", "pydantic-ai", "openai-agents"]

# The module of each framework, by the name of its way and its extra.
_FRAMEWORKS: Final = {
    "langgraph": "langgraph",
    "pydantic-ai": "pydantic_ai",
    "openai-agents": "agents",
}
_NEXT: Final = (
    "plait run app.py --input @ticket.json --id T-1",
    "plait crashtest app.py --input @ticket.json --answer approval=true --effects payments",
)


def init(
    folder: Path = argument("Where. Default: here.", Path(), metavar="DIR"),
    json: Json = False,
    way: Way = option(
        "How it is written: as a graph, a flow, an agent, or an agent of another framework.",
        default="graph",
    ),
) -> None:
    """Write a small working project, with a crash test. No file is overwritten."""
    framework = _FRAMEWORKS.get(way)
    layers = ("common", "adopted", way) if framework else ("common", way)  # a later one's file wins
    starter = (
        each for it in layers for each in files(__package__).joinpath("starter", it).iterdir()
    )
    # Packaging tools would obey a .gitignore, and pytest would collect a test.
    names = {each.name.removesuffix(".in").replace("dot-", "."): each for each in starter}
    wanted = {folder / name: names[name] for name in sorted(names)}
    try:
        if folder.exists() and not folder.is_dir():
            raise InvalidValue(f"{folder} is a file. Name a folder.")
        if taken := [path.name for path in wanted if path.exists() or path.is_symlink()]:
            raise Conflict(
                f"{folder.resolve()} has {', '.join(taken)} already, so nothing was written. "
                "Name a new folder: plait init NAME"
            )
        folder.mkdir(parents=True, exist_ok=True)
        for path, source in wanted.items():
            path.write_bytes(source.read_bytes())
    except OSError as error:
        raise InvalidValue(
            f"Cannot write in {folder}: {error.strerror}. Name a folder that you may write in."
        ) from None
    if json:
        return say_json({"files": [str(path) for path in wanted]})
    say(("Wrote ", "good"), ", ".join(path.name for path in wanted), ". Next:")
    enter = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    lacking = [install_command(way)] if framework and not find_spec(framework) else []
    for line in (*lacking, *enter, *_NEXT):
        say("  ", line)
