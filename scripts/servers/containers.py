"""Servers in Docker, through testcontainers."""

from contextlib import closing
from functools import cache
from typing import Any

from .base import HOST, POSTGRES, USER, Kind, Server


@cache
def engine_answers() -> bool:
    try:
        import docker

        with closing(docker.from_env(timeout=5)) as client:
            return bool(client.ping())
    except Exception:  # no client, no engine, no permission: the next way is tried
        return False


class Container(Server):
    def __init__(self, kind: Kind) -> None:
        super().__init__(kind)
        self._container: Any = None

    def stop(self) -> None:
        self._container.get_wrapped_container().stop(timeout=30)

    def remove(self) -> None:
        if self._container:
            self._container.stop()
            self._container = None

    def _launch(self) -> None:
        if self._container:
            self._container.get_wrapped_container().start()
        else:
            self._container = self._describe().start()

    def _describe(self) -> Any:
        from testcontainers.core.container import DockerContainer

        if self.kind is POSTGRES:
            container = DockerContainer("postgres:18", command="-c max_connections=300")
            container.with_envs(POSTGRES_USER=USER, POSTGRES_PASSWORD=self.password)
            ports = {5432: self.port}
        else:
            container = DockerContainer("rabbitmq:4.2-management")
            container.with_envs(RABBITMQ_DEFAULT_USER=USER, RABBITMQ_DEFAULT_PASS=self.password)
            ports = {5672: self.port, 15672: self.management_port}
        # Fixed, or Docker would pick new ones at each restart.
        for inside, outside in ports.items():
            container.with_bind_ports(inside, (HOST, outside))
        return container

    def _alive(self) -> bool:
        self._container.reload()
        return self._container.status != "exited"

    def _output(self) -> str:
        return b"".join(self._container.get_logs()).decode(errors="replace")
