"""Servers run from installed programs, with their data in a temporary folder."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .base import HOST, POSTGRES, RABBITMQ, S3, USER, Kind, NoServer, Server, free_port
from .daemon import Daemon
from .programs import unprivileged

_ERLANG = (
    "+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"
    " -kernel inet_dist_use_interface {127,0,0,1}"
)


class Native(Server):
    shutdown: signal.Signals  # asks for a clean stop
    abort: signal.Signals  # stops it at once

    def __init__(self, kind: Kind, program: Path) -> None:
        super().__init__(kind)
        self._program = program
        self._folder = Path(tempfile.mkdtemp(prefix=f"plait-{kind.name.lower()}-"))
        self._daemons: list[Daemon] = []
        self.settings: dict[str, object] = {}  # more of the server's own, for its next start

    def stop(self) -> None:
        self._end(self.shutdown)

    def crash(self) -> None:
        """Stop with no time to save anything, and keep the data."""
        self._end(self.abort)

    def remove(self) -> None:
        self.crash()
        shutil.rmtree(self._folder, ignore_errors=True)

    def wipe(self) -> None:
        self.remove()
        self._folder.mkdir(mode=0o700)
        self.start()

    def _spawn(self, *command: str | Path, **options: Any) -> None:
        self._daemons.append(Daemon(command, self._folder / "output", cwd=self._folder, **options))

    def _end(self, how: signal.Signals) -> None:
        while self._daemons:
            self._daemons.pop().stop(how)

    def _alive(self) -> bool:
        return all(daemon.alive for daemon in self._daemons)

    def _output(self) -> str:
        return (self._folder / "output").read_text(errors="replace")


class Postgres(Native):
    shutdown, abort = signal.SIGINT, signal.SIGQUIT  # pg_ctl's `-m fast` and `-m immediate`

    def __init__(self, program: Path) -> None:
        super().__init__(POSTGRES, program)

    def standby(self) -> "Postgres":
        """A server, not yet started, that streams from this one until `SELECT pg_promote()`."""
        standby = Postgres(self._program)
        standby.url = standby.url.replace(standby.password, self.password)
        standby.password = self.password
        if account := unprivileged():
            os.chown(standby._folder, account["user"], account["group"])
        command = [self._program.with_name("pg_basebackup"), "--pgdata=data", "--dbname", self.url]
        command += ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=standby._folder, **account
        )
        if done.returncode:
            standby.remove()
            raise NoServer(f"pg_basebackup failed:\n{done.stderr}")
        return standby

    def _launch(self) -> None:
        data = self._folder / "data"
        if not data.exists():
            self._initialise(data)
        settings = ["--max_connections=300", "--unix_socket_directories="]
        settings += [f"--{name}={value}" for name, value in self.settings.items()]
        address = ["-h", HOST, "-p", str(self.port)]
        self._spawn(self._program, "-D", data, *address, *settings, **unprivileged())

    def _initialise(self, data: Path) -> None:
        password = self._folder / "password"
        password.write_text(self.password)
        if account := unprivileged():
            for path in (self._folder, password):
                os.chown(path, account["user"], account["group"])
        login = ["--username", USER, "--auth=password", f"--pwfile={password}"]
        # --no-sync only spares the template files; the server syncs every commit.
        options = ["--encoding=UTF8", "--locale=C", "--no-sync"]
        command = [self._program.with_name("initdb"), data, *login, *options]
        done = subprocess.run(command, capture_output=True, text=True, cwd=self._folder, **account)
        if done.returncode:
            raise NoServer(f"initdb failed:\n{done.stderr}")


class MinIO(Native):
    shutdown, abort = signal.SIGTERM, signal.SIGKILL

    def __init__(self, program: Path) -> None:
        super().__init__(S3, program)

    def _launch(self) -> None:
        (self._folder / "data/plait").mkdir(parents=True, exist_ok=True)  # the bucket
        env = {
            "HOME": str(self._folder),
            "MINIO_ROOT_USER": USER,
            "MINIO_ROOT_PASSWORD": self.password,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # or it would ask its makers for news
        }
        self._spawn(self._program, "server", "--address", f"{HOST}:{self.port}", "data", env=env)


class RabbitMQ(Native):
    shutdown, abort = signal.SIGTERM, signal.SIGKILL

    def __init__(self, program: Path, joins: "RabbitMQ | None" = None) -> None:
        """With `joins`, it is a node of that server's cluster, and shares its login and epmd."""
        super().__init__(RABBITMQ, program)
        self.node = f"plait{self.port}@localhost"
        self._first = joins or self
        self._mapper_port = joins._mapper_port if joins else free_port()
        if joins:
            self.url = self.url.replace(self.password, joins.password)
            self.password = joins.password

    def control(self, *arguments: str) -> str:
        """Run `rabbitmqctl` on this node."""
        command = [self._program.with_name("rabbitmqctl"), "--quiet", *arguments]
        done = subprocess.run(
            command, env=self._environment(), capture_output=True, text=True, timeout=60
        )
        if done.returncode:
            raise NoServer(f"rabbitmqctl {arguments[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def _launch(self) -> None:
        (cookie := self._folder / ".erlang.cookie").touch(mode=0o600)
        cookie.write_text(self.password)
        (self._folder / "plugins").write_text(
            "[rabbitmq_management,rabbitmq_auth_mechanism_ssl].\n"
        )
        (self._folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.default = {HOST}:{self.port}\n"
            f"management.tcp.ip = {HOST}\n"
            f"management.tcp.port = {self.management_port}\n"
            "management_agent.disable_metrics_collector = true\n"
            f"default_user = {USER}\n"
            f"default_pass = {self.password}\n"
            "cluster_formation.peer_discovery_backend = classic_config\n"
            + "".join(f"{name} = {value}\n" for name, value in self.settings.items())
            + "".join(
                f"cluster_formation.classic_config.nodes.{server.port} = {server.node}\n"
                for server in {self._first, self}
            )
        )
        env = self._environment()
        # Left to itself, Erlang starts a port mapper that runs for ever.
        if not (epmd := shutil.which("epmd", path=env["PATH"])):
            raise NoServer(f"{self._program} needs Erlang, but epmd is not on PATH.")
        if self._first is self:
            self._spawn(epmd, env=env)
        self._spawn(self._program, env=env)

    def _environment(self) -> dict[str, str]:
        folder = self._folder
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RABBITMQ_", "ERL_"))}
        erlang = self._program.parent / "../../../bin"  # beside lib/rabbitmq, if installed with it
        return inherited | {
            "PATH": os.pathsep.join([str(erlang.resolve()), *os.get_exec_path()]),
            "HOME": str(folder),  # for the Erlang cookie
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._mapper_port),
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "absent"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "absent.config"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            # The cores are shared with the tests: do not pin them, and do not spin on them.
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG,
            "RABBITMQ_CTL_ERL_ARGS": _ERLANG,
        }
