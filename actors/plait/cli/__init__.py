"""The `plait` command."""

import sys
from typing import Any

import typer

from plait.cli import answering, auditing, deploying, reading, running, serving
from plait.cli.crashtest import crashtest
from plait.cli.db import db
from plait.cli.demo import demo
from plait.cli.doctor import doctor
from plait.cli.encrypting import key, reencrypt
from plait.cli.publishing import publish
from plait.cli.replaying import blame, diff, replay
from plait.cli.retention import erase, handover, import_, prune
from plait.cli.schedules import schedules
from plait.cli.status import dead, status
from plait.cli.terminal import complain
from plait.core.errors import PlaitError

_PANELS: dict[str, list[Any]] = {
    "Run": [demo, running.run, running.start, running.worker],
    "Read": [reading.ls, reading.show, reading.graph, schedules],
    "Replay": [replay, diff, blame],
    "Answer and steer": [
        answering.signal,
        answering.resolve,
        answering.cancel,
        answering.retry,
        answering.pause,
        answering.resume,
        answering.edit,
        answering.fork,
    ],
    "Audit": [auditing.keygen, auditing.export, auditing.verify, publish],
    "Keep and move": [erase, prune, handover, import_],
    "Prove": [crashtest, doctor],
    "Operate": [status, serving.serve, serving.link],
    "Deploy": [deploying.check, deploying.migrate, reencrypt],
}

app = typer.Typer(
    help="Run durable agent graphs. APP is file.py or a module, with :name to pick one graph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        # So that a negative number can be an answer.
        _lenient = {"ignore_unknown_options": _command is answering.signal}
        app.command(rich_help_panel=_panel, context_settings=_lenient)(_command)
app.add_typer(serving.token, name="token", rich_help_panel="Operate")
app.add_typer(db, name="db", rich_help_panel="Operate")
app.add_typer(dead, name="dead", rich_help_panel="Operate")
app.add_typer(key, name="key", rich_help_panel="Deploy")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        app(prog_name="plait")
    except PlaitError as error:
        complain(str(error))
        sys.exit(2)
