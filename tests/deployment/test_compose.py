"""The compose file, without a Docker engine."""

import asyncio
import json

import pytest

from plait import Client
from plait.protocol.durations import seconds
from plait.runtime import DRAIN
from tests.deployment.compose import COMPOSE, SERVICES, Container, free_ports
from tests.support.waiting import until

ROLES = ["router", "model", "tool", "wait", "retrieve", "compute"]


def test_workers_can_be_scaled_and_have_time_to_drain():
    for role in ROLES:
        assert SERVICES[role]["command"].endswith(f"--role {role}")
        assert not {"ports", "container_name", "hostname"} & set(SERVICES[role])
        assert seconds(SERVICES[role]["stop_grace_period"]) > DRAIN


def test_ports_are_published_on_loopback_only():
    ports = [port for spec in COMPOSE["services"].values() for port in spec.get("ports", ())]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("backend", ["distributed"], indirect=True)
async def test_its_services_become_healthy_and_pay_refunds(backend, tmp_path, request):
    def up(name, port):
        container = Container(name, backend, tmp_path, port)
        request.addfinalizer(lambda: print(name, container.worker.output.read_text()[-1500:]))
        request.addfinalizer(container.worker.kill)
        return container

    assert await up("upgrade", 0).worker.exit_code() == 0
    names = [*(name for name in SERVICES if name != "upgrade"), "tool"]  # --scale tool=2
    stack = [up(name, port) for name, port in zip(names, free_ports(len(names)), strict=True)]
    for each in stack:
        await until(lambda c=each: not c.worker.alive or c.healthy(), timeout=120)
        assert each.worker.alive

    async with Client(**backend.settings) as client:

        async def refund(ticket):
            run = await client.start("refund", {"ticket": ticket})
            assert (await run.settled(timeout=60)).status == "waiting"
            await run.signal("approval", True)
            return (await run.result(timeout=60))["receipt"]

        receipts = await asyncio.gather(*(refund(f"T-{n}") for n in range(10)))
    ledger = (tmp_path / "ledger" / "ledger.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["receipt"] for line in ledger) == sorted(receipts)

    for each in stack:
        each.worker.terminate()
    assert [await each.worker.exit_code() for each in stack] == [0] * len(stack)
    assert not stack[0].healthy()
