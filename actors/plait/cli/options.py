"""What the commands share: the settings as flags, and being async."""

import asyncio
import functools
import getpass
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plait.protocol.errors import InvalidSetting, InvalidValue
from plait.settings import Settings
from plait.store import sqlite_path
from plait.urls import redact

if TYPE_CHECKING:
    from plait.client import Client
    from plait.client.session import Session

App = Annotated[
    str,
    typer.Argument(
        metavar="APP",
        help="Your code: file.py or a module's name. Add :name to pick one graph or agent.",
    ),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
By = Annotated[
    str | None, typer.Option(help="The name to log as having done this. Default: your login name.")
]
Reason = Annotated[str | None, typer.Option(help="A reason to keep in the log.")]
Input = Annotated[
    str | None,
    typer.Option(
        "--input", metavar="JSON|@FILE", help="The run's input: values for the fields of its state."
    ),
]
Files = Annotated[
    list[str] | None,
    typer.Option(
        "--file",
        metavar="PATH",
        help="Attach this file. It replaces the same path wherever that appears in the JSON.",
    ),
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="NAME=VALUE", help="A label of the run. You can give several."),
]
Tenant = Annotated[str | None, typer.Option(help="The tenant that the run belongs to.")]
Priority = Annotated[
    int, typer.Option(help="From 1 to 5. When workers are busy, 1 gets the largest share of them.")
]
WaitForServers = Annotated[bool, typer.Option(help="Wait for servers that are not up yet.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]

_SETTINGS = {
    "log": "The database: sqlite:///FILE or postgresql://… (PLAIT_LOG; default: "
    "sqlite:///plait.db)",
    "broker": "RabbitMQ's URL, amqp://… (PLAIT_BROKER; default: queues in this process)",
    "namespace": "Keeps runs apart on shared servers (PLAIT_NAMESPACE)",
    "encryption_key": "The key file that `plait encryption new` made (PLAIT_ENCRYPTION_KEY)",
}


@dataclass(frozen=True)
class Where:
    """The log and the broker, as far as flags name them."""

    log: str | None = None
    broker: str | None = None
    namespace: str | None = None
    encryption_key: str | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def settings(self) -> Settings:
        return Settings.read(**self.arguments)

    @property
    def flags(self) -> list[str]:
        """To repeat in a command that is printed. A password is not printed."""
        given = {name: value for name, value in self.arguments.items() if value}
        shown = {n: redact(value) if "@" in value else value for n, value in given.items()}
        return [word for n, value in shown.items() for word in ("--" + n.replace("_", "-"), value)]

    @property
    def missing_file(self) -> str | None:
        path = sqlite_path(self.settings.log)
        return str(path) if path and path.parent.is_dir() and not path.exists() else None

    def client(self, *, reading: bool = False) -> "Client":
        """For a log that exists: a mistyped path must not leave an empty one behind."""
        from plait.client import Client

        if missing := self.missing_file:
            raise InvalidSetting(
                f"There is no log at {missing}, so it knows no run and no graph. Start with "
                "`plait run APP` or `plait worker APP`, or point PLAIT_LOG at your log."
            )
        broker = "memory://" if reading else self.broker
        return Client(**replace(self, broker=broker).arguments)

    @asynccontextmanager
    async def session(self, *, reading: bool = False) -> AsyncIterator["Session"]:
        from plait.client.session import session_of

        async with self.client(reading=reading) as client:
            yield session_of(client)


def option(help: str, *names: str, default: Any = None, **more: Any) -> Any:
    """With `...` for its default, it is required. So is an `argument`."""
    return typer.Option(default, *names, help=help, **more)


def switch(name: str, help: str) -> Any:
    return typer.Option(False, name, help=help)


def argument(help: str, default: Any = ..., **more: Any) -> Any:
    return typer.Argument(default, help=help, **more)


def command(function: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Make a Typer command of an async function whose first parameter is a `Where`.

    A flag called `uvloop` chooses its event loop.
    """

    @functools.wraps(function)
    def wrapper(**arguments: Any) -> None:
        where = Where(**{name: arguments.pop(name) for name in _SETTINGS})

        async def main() -> int | None:
            return await function(where, **arguments)

        with asyncio.Runner(loop_factory=_uvloop() if arguments.get("uvloop") else None) as runner:
            raise typer.Exit(runner.run(main()) or 0)

    _, *own = inspect.signature(function).parameters.values()
    settings = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[str | None, typer.Option(help=help, rich_help_panel="Settings")],
        )
        for name, help in _SETTINGS.items()
    ]
    parameters = [*own, *settings]
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def _uvloop() -> Callable[[], asyncio.AbstractEventLoop] | None:
    try:
        import uvloop
    except ImportError:  # there is none for Windows
        return None
    return uvloop.new_event_loop


def pairs(given: list[str] | None, flag: str = "--label") -> dict[str, str]:
    for each in given or ():
        if "=" not in each:
            raise InvalidValue(f"{flag} takes NAME=VALUE; got {each!r:.60}.")
    return dict(each.split("=", 1) for each in given or ())


def who(by: str | None) -> str | None:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):  # a user without a name, as in some containers
        return None
