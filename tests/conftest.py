"""Fixtures for every test. A server starts only when a test asks for it."""

import os
import secrets
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from scripts.servers import POSTGRES, RABBITMQ, S3, Server, given, private, provide
from tests.support.backends import Backend, delete_queues, drop_schema

_patient = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("quick", _patient, max_examples=50, derandomize=True)
settings.register_profile("thorough", _patient, max_examples=2000, derandomize=False)
settings.load_profile("quick")


def pytest_configure() -> None:
    """Keep a developer's own settings away from the tests and their subprocesses."""
    urls = {kind.variable: url for kind in (POSTGRES, RABBITMQ, S3) if (url := given(kind))}
    for name in [name for name in os.environ if name.startswith("PLAIT_")]:
        del os.environ[name]
    os.environ.update(urls)  # for xdist's workers
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # no test asks a cloud for credentials


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    lines = (Path(__file__).parent / "long.txt").read_text().splitlines()
    for item in items:
        if any(fnmatch(item.nodeid, line) for line in lines if not line.startswith("#")):
            item.add_marker(pytest.mark.long)


@pytest.fixture(scope="session")
def postgres_url() -> Iterator[str]:
    with provide(POSTGRES) as url:
        yield url


@pytest.fixture(scope="session")
def rabbitmq_url() -> Iterator[str]:
    with provide(RABBITMQ) as url:
        yield url


@pytest.fixture(scope="session")
def s3_url() -> Iterator[str]:
    with provide(S3) as url:
        yield url


@pytest.fixture
def own_postgres() -> Iterator[Server]:
    """A server that this test may stop and restart."""
    with private(POSTGRES) as server:
        yield server


@pytest.fixture
def own_rabbitmq() -> Iterator[Server]:
    """A server that this test may stop, restart and wipe."""
    with private(RABBITMQ) as server:
        yield server


@pytest.fixture
def namespace(request: pytest.FixtureRequest) -> Iterator[str]:
    """A name of this test's own. What the shared servers hold under it is deleted afterwards."""
    name = f"t_{secrets.token_hex(6)}"
    yield name
    if "rabbitmq_url" in request.fixturenames:
        delete_queues(request.getfixturevalue("rabbitmq_url"), name)
    if "postgres_url" in request.fixturenames:
        drop_schema(request.getfixturevalue("postgres_url"), name)


@pytest.fixture(params=["embedded", "distributed"])
def backend(request: pytest.FixtureRequest, tmp_path: Path, namespace: str) -> Backend:
    if request.param == "embedded":
        return Backend("embedded", f"sqlite:///{tmp_path / 'plait.db'}", None, namespace)
    log, broker = map(request.getfixturevalue, ("postgres_url", "rabbitmq_url"))
    return Backend("distributed", log, broker, namespace)
