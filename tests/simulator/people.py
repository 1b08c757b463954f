"""People who start, answer, cancel and resolve at bad moments, but who tell the truth."""

import asyncio
from contextlib import suppress
from random import Random

from plait import Client, Graph, PlaitError, Run, Snapshot
from plait.protocol.names import SEPARATOR, split_ref
from tests.simulator.fakes import FakeError
from tests.simulator.world import GRACE, Call, World

ENDS = ("completed", "failed", "cancelled")

_SHARES = [{}, {"tenant": "acme"}, {"tenant": "acme", "priority": 5}, {"priority": 1}]


class People:
    def __init__(self, client: Client, graphs: list[Graph], random: Random, world: World) -> None:
        self.client, self._graphs, self._random, self._world = client, graphs, random, world
        self.meddling = random.choice([0.0, 0.1, 0.3])
        self.runs: list[str] = []
        # What the log has accepted, and so must hold to:
        self.cancelled: set[str] = set()
        self.signals: list[tuple[str, str]] = []
        self._first_seen: dict[tuple[str, str], float] = {}
        self._signal_ids = iter(range(1 << 30))

    async def start(self, id: str, tenant: str = "t", within: float = 0.05) -> None:
        random = self._random
        options = random.choice(
            [{}, {}, {}, {"delay": 0.3}, {"deadline": 1.5}, {"breakpoints": "body0"}]
        )
        declared = self._graphs[0]._declared
        if declared.flows and "breakpoints" in options:
            options["breakpoints"] = ["call1", "call2", "call4"]
        elif "body0" not in declared.nodes:
            options.pop("breakpoints", None)
        options |= _SHARES[int(id[1:]) % len(_SHARES)]
        await asyncio.sleep(random.random() * within)
        while id not in self.runs:
            with suppress(PlaitError, FakeError):
                await self.client.start(self._graphs[0], {"tenant": tenant}, id=id, **options)
                self.runs.append(id)
        nodes = (node for each in declared.family for node in each.nodes.values())
        for name in [node.name for node in nodes if getattr(node, "key", None)][::2]:
            await self._send_keyed(self.client.run(id), name, f"early-{name}")

    async def attend(self, runs: list[str] | None = None) -> bool:
        """One round. Returns whether every run has ended."""
        return all(await asyncio.gather(*map(self._attend, self.runs if runs is None else runs)))

    async def _attend(self, id: str) -> bool:
        run, random = self.client.run(id), self._random
        await asyncio.sleep(random.random() * 0.3)
        with suppress(PlaitError, FakeError):
            snapshot = await run.snapshot()
            self._note_missed_signals(snapshot)
            if snapshot.status in ENDS and not snapshot.doubts and random.random() > self.meddling:
                return True
            acts = [self._answer(run, wait) for wait in snapshot.waits if wait.kind != "sleep"]
            acts += [self._resolve(run, doubt) for doubt in snapshot.doubts]
            acts += [run.resume()] if snapshot.status == "paused" else []
            acts += [self._mend(run)] if snapshot.stalled else []
            acts += [self._meddle(run, snapshot)] if random.random() < self.meddling else []
            for result in await asyncio.gather(*acts, return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result
        return False

    async def _answer(self, run: Run, wait) -> None:
        """Twice at once: a repeated webhook, or two approvers."""
        if self.meddling and self._random.random() < 0.3:
            return
        value, id = ["mail"] if wait.kind == "mailbox" else True, str(next(self._signal_ids))
        value = wait.question if wait.name.startswith("ask") else value  # as its flow expects
        ids = [id, id if wait.kind == "mailbox" else f"{id}b"]
        if wait.key:  # the second is kept, for a later wait that has the same key
            await asyncio.gather(*(self._send_keyed(run, wait.name, each) for each in ids))
            return
        sent = (run.signal(wait.name, value, step=wait.step, id=each) for each in ids)
        owner = split_ref(f"{run.id}{SEPARATOR}{wait.step}")[0]
        for each, result in zip(
            ids, await asyncio.gather(*sent, return_exceptions=True), strict=True
        ):
            if result is None:
                self.signals.append((owner, each))
            elif not isinstance(result, PlaitError | FakeError):
                raise result

    async def _send_keyed(self, run: Run, name: str, id: str) -> None:
        with suppress(PlaitError, FakeError):
            await run.signal(name, True, key="shared", id=id)

    def _note_missed_signals(self, snapshot: Snapshot) -> None:
        """A wait with a deadline may be past it, and a child's was read at another moment."""
        kept = {(each.name, each.key) for each in snapshot.unread if each.key}
        for wait in snapshot.waits:
            if (wait.name, wait.key) in kept and not (wait.deadline or SEPARATOR in wait.step):
                self._world.wrongs.append(f"{snapshot.id}: step {wait.step} missed its signal")

    async def _resolve(self, run: Run, doubt) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._first_seen.setdefault((run.id, doubt.id), now) > GRACE:
            happened = self._world.look_up(run.id, Call(doubt.name, doubt.key))
            if self._world.killer.step == split_ref(f"{run.id}{SEPARATOR}{doubt.step}"):
                self._world.killer.mended = True
            if not happened or doubt.name.endswith(".undo"):
                await run.resolve(doubt.id, happened=happened)
            elif doubt.name.startswith("call"):
                await run.resolve(doubt.id, happened=True, result=doubt.arguments["token"])
            else:
                await run.resolve(doubt.id, happened=True, patch={"notes": [doubt.name]})

    async def _mend(self, run: Run) -> None:
        """Only r0 and its forks can have routing that kills. An innocent run is left stuck."""
        if run.id == "r1" or not self._world.killer.victims:
            return
        if self._random.random() < 0.3:
            await run.cancel()
            self.cancelled.add(run.id)
        else:
            self._world.killer.mended = True
            await run.retry()

    async def _meddle(self, run: Run, snapshot: Snapshot) -> None:
        random = self._random
        match random.choice(
            ["cancel", "pause", "retry", "retry", "edit", "mail", "fork", "migrate"]
        ):
            case "cancel":
                await run.cancel(undo=random.random() < 0.5)
                self.cancelled.add(run.id)
            case "pause":
                await run.pause()
            case "retry":
                await run.retry()
            case "edit":
                await run.edit({"tenant": "edited"})
            case "mail":
                await run.signal("inbox", ["unasked"])
            case "fork" if len(self.runs) < 3:
                fork = await run.fork(at=random.randint(1, snapshot.seq))
                self.runs.append(fork.id)
            case "migrate" if len(self._graphs) > 1:
                await run.migrate(self._graphs[1], state=lambda state: state | {"tenant": "moved"})
