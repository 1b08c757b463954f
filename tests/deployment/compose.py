"""docker-compose.yml's own commands, variables and health checks, as local processes."""

import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import yaml

from tests.support.backends import Backend
from tests.support.processes import Worker

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
SERVICES = {name: spec for name, spec in COMPOSE["services"].items() if "build" in spec}


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Container:
    """One replica of a service. Only its hosts, ports and folders differ from the file's."""

    def __init__(self, name: str, backend: Backend, folder: Path, port: int) -> None:
        self.spec, self.port = SERVICES[name], port
        login = "plait:${PLAIT_PASSWORD:-plait}"
        self._local = {
            "9464": str(port),
            "8765": str(port),
            "0.0.0.0": "127.0.0.1",
            "/app/": f"{ROOT}/",
            f"postgresql://{login}@postgres/plait": backend.log,
            f"amqp://{login}@rabbitmq/": backend.broker,
        }
        # Replicas share a folder only if it is a volume.
        volumes = dict(reversed(each.split(":")) for each in self.spec.get("volumes", ()))
        self.cwd = folder / volumes.get(self.spec.get("working_dir"), f"{name}-{port}")
        self.cwd.mkdir(exist_ok=True)
        self.env = {key: self._localise(text) for key, text in self.spec["environment"].items()}
        for variable in ("PLAIT_LOG", "PLAIT_BROKER"):
            assert self.env[variable] == backend.env[variable], f"{variable} is not a test server's"
        self.env |= {"PLAIT_NAMESPACE": backend.namespace, "PATH": str(Path(sys.executable).parent)}
        with (output := folder / f"{name}-{port}.log").open("wb") as file:
            command = [self._localise(word) for word in shlex.split(self.spec["command"])]
            process = psutil.Popen(
                command, cwd=self.cwd, env=os.environ | self.env, stdout=file, stderr=file
            )
        self.worker = Worker(process, output)

    def healthy(self) -> bool:
        kind, *command = map(self._localise, self.spec["healthcheck"]["test"])
        assert kind == "CMD"
        return not subprocess.run(command, env=self.env, capture_output=True).returncode

    def _localise(self, text: str) -> str:
        theirs = "|".join(map(re.escape, self._local))
        return re.sub(theirs, lambda found: self._local[found[0]], text)
