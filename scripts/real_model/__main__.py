"""Start the servers, follow an answer, kill its worker in mid-stream, and check the outcome."""

import asyncio
import os
import signal
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, chdir, suppress
from http.client import HTTPConnection
from pathlib import Path

from plait import Chunk, Client, PlaitError, Run, UnknownGraph
from plait.audit.wording import printable
from scripts.servers import POSTGRES, RABBITMQ, NoServer, private
from scripts.servers.base import HOST, free_port
from scripts.servers.daemon import Daemon

from . import CHAT_MODEL, SEARCHES, URL_VARIABLE

# It shares no telling word with the policy that answers it, so only meaning can find that.
QUESTION = "My teapot came broken. Can I get my money back?"
PATIENCE = 900  # seconds for everything, with the downloads


class Programs:
    """What runs in the background. Each is killed when `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._running = stack, dict[str, Daemon]()

    def start(self, name: str, *arguments: str) -> None:
        print(f"Starting the {name}.", flush=True)
        self._running[name] = Daemon([sys.executable, "-m", *arguments], Path(f"{name}.log"))
        self._stack.callback(self.kill, name)

    def start_worker(self, name: str) -> None:
        self.start(name, "plait", "worker", f"{__package__}.app", "--lease", "5s")

    def kill(self, name: str) -> None:
        if daemon := self._running.pop(name, None):
            daemon.stop(signal.SIGKILL)

    async def watch(self) -> None:
        while True:
            for name, daemon in self._running.items():
                if not daemon.alive:
                    said = Path(f"{name}.log").read_text(errors="replace")[-3000:]
                    raise PlaitError(f"The {name} has stopped. It said:\n{said}")
            await asyncio.sleep(0.2)


def healthy(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    with suppress(OSError), ExitStack() as stack:
        stack.callback(connection.close)
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


async def start(client: Client) -> Run:
    """By name: only the workers load the index, and the name is known once one of them is up."""
    while True:
        with suppress(UnknownGraph):
            return await client.start("real-model", {"question": QUESTION})
        await asyncio.sleep(0.2)


async def follow(run: Run, programs: Programs) -> dict[int, str]:
    """The text that each attempt streamed. The first is cut short."""
    streamed = defaultdict[int, str](str)
    killed = False
    async for item in run.follow():
        if not isinstance(item, Chunk) or not isinstance(item.value, str):
            continue
        if item.attempt not in streamed:
            print(f"Attempt {item.attempt}: ", end="")
        streamed[item.attempt] += item.value
        if item.attempt > 1 or not killed:
            print(printable(item.value), end="", flush=True)
        if not killed and len(streamed[item.attempt].split()) >= 2:
            programs.kill("first worker")
            killed = True
            print("\nSIGKILL to the first worker.")
            programs.start_worker("second worker")
    print()
    return streamed


async def check(run: Run, streamed: dict[int, str]) -> bool:
    state = await run.result()
    outcomes = [event for event in await run.events() if event.type == "outcome"]
    answers = [event for event in outcomes if event.node == "answer"]
    results = [event.data["result"] for event in answers]
    usage = answers[-1].payload["facts"]["usage"]
    first, second = streamed.get(1, ""), streamed.get(2, "")
    claims = {
        "the index found the refund policy": state["policy"][0]["source"] == "refunds.md",
        "retrieval ran once": Path(SEARCHES).read_text().splitlines() == [QUESTION],
        f"one attempt was lost and one succeeded: {results}": results == ["lost", "success"],
        "the first attempt was cut in mid-stream": 0 < len(first) < len(state["answer"]),
        "the second attempt streamed the logged answer": second == state["answer"] != "",
        f"tokens were counted: {usage}": all(map(usage.get, ("input_tokens", "output_tokens"))),
    }
    for claim, holds in claims.items():
        print("ok    " if holds else "FAILED", claim)
    return all(claims.values())


async def scenario(programs: Programs, port: int) -> bool:
    while not await asyncio.to_thread(healthy, port):
        await asyncio.sleep(0.2)
    async with Client() as client:
        run = await start(client)
        return await check(run, await follow(run, programs))


async def supervised(programs: Programs, port: int) -> bool:
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
        watch = tasks.create_task(programs.watch())
        passed = await scenario(programs, port)
        watch.cancel()
    return passed


def main() -> bool:
    for number in signal.SIGTERM, signal.SIGHUP:  # unwind, as for Ctrl-C
        signal.signal(number, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith(("PLAIT_", "OPENAI_"))]:
        del os.environ[name]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="plait-real-model-"))
        stack.enter_context(chdir(folder))
        print("Starting PostgreSQL and RabbitMQ.", flush=True)
        os.environ["PLAIT_LOG"] = stack.enter_context(private(POSTGRES)).url
        os.environ["PLAIT_BROKER"] = stack.enter_context(private(RABBITMQ)).url
        port = free_port()
        os.environ[URL_VARIABLE] = f"http://{HOST}:{port}/v1"
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # leave a core to the follower
        os.environ["HF_HUB_DISABLE_UPDATE_CHECK"] = "1"
        programs = Programs(stack)
        options = f"--host {HOST} --port {port} --device cpu --dtype float32".split()
        programs.start(
            "model server", "transformers.cli.transformers", "serve", CHAT_MODEL, *options
        )
        programs.start_worker("first worker")
        return asyncio.run(supervised(programs, port))


if __name__ == "__main__":
    status: int | str
    try:
        status = 0 if main() else 1
    except* (PlaitError, NoServer) as errors:
        status = str(errors.exceptions[0])
    except* TimeoutError:
        status = f"The check did not finish in {PATIENCE} seconds."
    except* KeyboardInterrupt:
        status = 130
    sys.exit(status)
