from types import SimpleNamespace

from plait.engine import routing
from plait.engine.quarantine import Quarantine
from plait.store.trials import TrialNote, Trials


async def test_only_one_process_gets_each_try(log):
    one, other = Trials(log), Trials(log)
    assert await one.open("ref") is None
    assert await one.take("ref", TrialNote(1, "first"))
    assert not await other.take("ref", TrialNote(1, "second"))
    assert await other.open("ref") == TrialNote(1, "first")
    assert await other.take("ref", TrialNote(2, "second"))


async def test_slow_processes_are_not_taken_for_dead_ones(log, monkeypatch):
    monkeypatch.setattr(routing, "_SETTLE", 0)
    connection = SimpleNamespace(store=log, settings=SimpleNamespace(lease=3600))
    code, waits = routing.RoutingCode(connection, Quarantine()), []

    async def finish_meanwhile(seconds):
        if seconds:
            waits.append(seconds)
            await Trials(log).close("ref")

    await Trials(log).take("ref", TrialNote(2, "an edge"))
    monkeypatch.setattr(routing, "asyncio", SimpleNamespace(sleep=finish_meanwhile))
    assert await code.alone("r", "ref", lambda: "routed") == "routed"
    assert waits == [3600]
    await code.stop()
