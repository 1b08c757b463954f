"""`check-model`."""

import asyncio
import os
from typing import Any, Final

import typer

from plait.agents import Model, model
from plait.agents.checkup import Check, check_up
from plait.cli.json_input import read_json
from plait.cli.options import Json, argument, option
from plait.cli.terminal import say, say_json
from plait.protocol.errors import InvalidSetting
from plait.protocol.values import MAX_VALUE

_TONES: Final = {"passed": "good", "failed": "bad", "skipped": "quiet"}


def check_model(
    spec: str = argument("Such as anthropic:NAME or openai:NAME@URL.", metavar="SPEC"),
    key_env: str | None = option(
        "The environment variable that holds the API key.", metavar="VARIABLE"
    ),
    options: str = option(
        "The model's options, such as max_tokens.", default="{}", metavar="JSON|@FILE"
    ),
    timeout: float = option("Seconds to wait for each reply.", default=60),
    json: Json = False,
) -> None:
    """Try a model's tool calls, typed output, streaming and usage, in seven short requests."""
    given: Any = read_json(options, "--options", MAX_VALUE)
    if not isinstance(given, dict) or given.keys() & {"name", "fallbacks", "price"}:
        raise InvalidSetting(
            '--options takes an object such as {"max_tokens": 2000}, '
            "without name, price or fallbacks."
        )
    if not timeout > 0:
        raise InvalidSetting("--timeout must be more than 0 seconds.")
    if key_env is not None:
        if not os.environ.get(key_env):  # it is not echoed: it may be the key itself
            raise InvalidSetting("--key-env takes the name of a variable that is set to the key.")
        given["api_key"] = os.environ[key_env]
    checked = model(spec, **given)
    checks = asyncio.run(_run(checked, timeout, quiet=json))
    passed = all(check.status == "passed" for check in checks)
    if json:
        found = [check._asdict() for check in checks]
        say_json({"model": checked.name, "passed": passed, "checks": found})
    raise typer.Exit(int(not passed))


async def _run(checked: Model, patience: float, *, quiet: bool) -> list[Check]:
    checks = []
    async for check in check_up(checked, patience):
        checks.append(check)
        if not quiet:
            say((f"{check.status:<9}", _TONES[check.status]), check.name)
            for line in filter(None, (check.problem, check.remedy)):
                say(" " * 9, line.replace("as api_key=", "with --key-env"))
    return checks
