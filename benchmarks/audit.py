"""How export, verify and replay grow with the length of a sealed run.

    python benchmarks/audit.py [--events 10000]

It compares that many events with ten times as many. The run is synthetic: a loop's events are
appended straight to a SQLite log, with no broker or worker. Each command is a process of its own,
and the CPU time of starting one is taken off.
"""

import argparse
import asyncio
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

from plait.client.session import session_of

COMMANDS = {
    "export": "export r -o r.jsonl",
    "verify": "verify r.jsonl --key key.pub --strict",
    "replay": "replay r.jsonl",
}


async def fill(folder: Path, events: int) -> None:
    # Imported here, since a child's peak memory starts from its parent's.
    from pydantic import BaseModel

    from plait import END, START, Client, Graph, add
    from plait.engine.sealer import Sealer
    from plait.machine.decide import decide
    from plait.machine.fold import fold
    from plait.protocol.events import chain_event, pack_payload
    from plait.protocol.records import Claim, Outcome, Record
    from plait.protocol.requests import (
        ClaimRequest,
        DecisionRequest,
        Due,
        LogRequest,
        OutcomeRequest,
    )
    from plait.signing import SigningKey, write_keys

    class State(BaseModel):
        count: Annotated[int, add] = 0

    graph, steps = Graph("loop", State, max_steps=None), events // 3
    graph.compute(lambda: {"count": 1}, name="tick")
    graph.edge(START, "tick")
    graph.edge("tick", "tick", when=lambda state: state.count < steps)
    graph.edge("tick", END)
    key = SigningKey(str(write_keys(str(folder / "key"))[0]))
    async with Client(log=f"sqlite:///{folder}/plait.db", broker="memory://") as client:
        run = await client.start(graph, id="r")
        log, program = session_of(client).store, await session_of(client).learn(graph)
        state, appends = fold("r", await run.events()), []

        def plan(request: LogRequest, record: Record, step: str | None = None) -> None:
            """Fold it here too, so that the next decision need not wait for a commit."""
            appends.append(request)
            about = (log.now(), log.actor, "tick", step, 1, pack_payload(request.payload, b""))
            state.apply(chain_event("r", state.run.seq + 1, record, *about, state.run.head))

        while isinstance(made := decide(state, program, log.now(), seals=True), DecisionRequest):
            plan(made, made.decision)
            for step in list(state.steps):
                claim = ClaimRequest("r", None, Due(step, 1, state.run.seq), "none")
                plan(claim, Claim(1, effect="none"), step)
                success, patch = Outcome(1, "success"), {"patch": [["add", "count", 1]]}
                plan(OutcomeRequest("r", patch, step, "tick", 1, success), success, step)
            if len(appends) > 500 or state.run.end:
                refusals = {receipt.refusal for receipt in await log.commit(log.propose(*appends))}
                assert refusals == {None}, refusals
                appends = []
        assert (await log.append(await Sealer(log, key).seal((await log.runs(["r"]))["r"]))).event


def make(folder: Path, events: int) -> None:
    asyncio.run(fill(folder, events))


def measure(folder: Path, command: str) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PLAIT_")}
    words = [sys.executable, "-m", "plait", *command.split()]
    with subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    unit = 2 ** (20 if sys.platform == "darwin" else 10)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit


def costs(events: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as name:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(make, Path(name), events).result()
        return {what: measure(Path(name), command) for what, command in COMMANDS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000)
    events = parser.parse_args().events
    idle, short, long = costs(3), costs(events), costs(10 * events)
    print(f"{events:,} events against {10 * events:,}")
    for what in COMMANDS:
        cpu = [each[what][0] - idle[what][0] for each in (short, long)]
        peak = [each[what][1] for each in (short, long)]
        print(
            f"{what}: CPU {cpu[0]:.2f} s to {cpu[1]:.2f} s (x{cpu[1] / cpu[0]:.1f}), "
            f"peak {peak[0]:.0f} MiB to {peak[1]:.0f} MiB (x{peak[1] / peak[0]:.2f})"
        )


if __name__ == "__main__":
    main()
