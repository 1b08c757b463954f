"""Every command, with its module and its line in `plait --help`. Only the one typed is imported."""

from importlib import import_module
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from typer import Typer

GROUPS: Final = {
    "Run": {
        "demo": ("demo", "Watch a refund survive a SIGKILL"),
        "init": ("project", "Write a small project with a crash test"),
        "run": ("running", "Run a graph here until it ends or needs someone"),
        "start": ("running", "Start a run for the workers to take up"),
        "worker": ("running", "Run the steps of graphs, until stopped"),
    },
    "Read": {
        "ls": ("listing", "List runs"),
        "show": ("reading", "Tell what a run did"),
        "graph": ("reading", "Check a graph, and draw it in Mermaid"),
        "schedules": ("schedules", "List schedules and their next ticks"),
        "replay": ("replaying", "Walk through a run's log, or try new code against it"),
        "diff": ("replaying", "Compare two runs, or two moments of one"),
        "blame": ("replaying", "Tell which step set a value"),
    },
    "Answer and steer": {
        "signal": ("answering", "Answer a wait, or add to a mailbox"),
        "resolve": ("answering", "Say whether a tool in doubt has acted"),
        "cancel": ("steering", "End a run, or all that match a filter"),
        "retry": ("steering", "Run failed steps again, in one run or in many"),
        "pause": ("steering", "Hold a run until it is resumed"),
        "resume": ("steering", "Let a paused run go on"),
        "edit": ("answering", "Set fields of a paused or failed run"),
        "fork": ("answering", "Start a new run from a moment of an old one"),
    },
    "Prove": {
        "crashtest": ("crashtest", "Kill a run at every point, and check its recovery"),
        "doctor": ("doctor", "Check a log against Plait's guarantees"),
        "check-model": ("check_model", "Try a model's tools, typed output and streaming"),
    },
    "Audit": {
        "keygen": ("auditing", "Make a pair of signing keys"),
        "export": ("auditing", "Write a run's log to a file"),
        "verify": ("auditing", "Check that a run's log has not been changed"),
        "publish": ("publishing", "Write runs as a static site"),
    },
    "Keep and move": {
        "erase": ("retention", "Permanently remove runs' values"),
        "prune": ("retention", "Delete old runs that have ended"),
        "handover": ("retention", "Give a live run to another log"),
        "import": ("retention", "Read an export into this log"),
    },
    "Operate": {
        "status": ("status", "Show workers, queues and what is stuck"),
        "serve": ("serving", "Serve the HTTP API and the console"),
        "token": ("tokens", "Make, list and revoke API tokens"),
        "link": ("tokens", "Make a link that answers one question"),
        "dead": ("status", "Look at messages that could not be read"),
        "db": ("db", "Upgrade the log's tables, or mark runs after a restore"),
    },
    "Deploy": {
        "check": ("deploying", "Tell whether new code fits the open runs"),
        "migrate": ("deploying", "Move parked runs to another version"),
        "encryption": ("encrypting", "Make and rotate encryption keys"),
        "reencrypt": ("encrypting", "Put the whole log under the newest key"),
    },
}
MODULES: Final = {name: module for group in GROUPS.values() for name, (module, _) in group.items()}


def overview() -> str:
    lines = ["Usage: plait COMMAND [ARGS]", "", "Run durable agent graphs."]
    for title, group in GROUPS.items():
        lines += ["", title, *(f"  {name:<12}{about}" for name, (_, about) in group.items())]
    lines += [
        "",
        "`plait COMMAND --help` lists a command's flags, and `plait --version` the release.",
    ]
    return "\n".join(lines)


def load(name: str) -> "Typer":
    """The `plait` program, with this one command."""
    from typer import Typer

    app = Typer(
        callback=lambda: None,  # or else a lone command would not take its name
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    module = import_module(f"plait.cli.{MODULES[name]}")
    found = getattr(module, "import_" if name == "import" else name.replace("-", "_"))
    if isinstance(found, Typer):
        app.add_typer(found, name=name)
    else:
        lenient = name == "signal"  # so that a negative number can be an answer
        app.command(name, context_settings={"ignore_unknown_options": lenient})(found)
    return app
