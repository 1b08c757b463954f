"""The `plait` command."""

import sys

from plait.cli.commands import MODULES, load, overview
from plait.protocol.errors import InvalidValue, PlaitError


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        _do(sys.argv[1] if sys.argv[1:] else "--help")
    except PlaitError as error:
        from plait.cli.terminal import complain

        complain(str(error))
        sys.exit(2)


def _do(word: str) -> None:
    if word in MODULES:
        load(word)(prog_name="plait")
    elif word in ("--help", "-h", "help"):
        print(overview())
    elif word == "--version":
        from importlib.metadata import version

        print("plait", version("plait"))
    elif word.startswith("-"):
        raise InvalidValue(
            f"Put {word!r:.40} after the command. `plait --help` lists the commands."
        )
    else:
        from difflib import get_close_matches

        close = (
            ["run " + word] if word.endswith(".py") else get_close_matches(word[:40], MODULES, 1)
        )
        hint = "".join(f" Did you mean `plait {each}`?" for each in close)
        raise InvalidValue(f"There is no command {word!r:.40}.{hint} `plait --help` lists them.")
