"""What the demo does and says, in order."""

import asyncio
import subprocess
import sys
from pathlib import Path
from typing import Final

import typer

from plait import Client, PlaitError, Snapshot
from plait.cli.demo import desk, ledger
from plait.cli.demo.stage import PLAIT, DemoWorker, stage
from plait.cli.terminal import say
from plait.protocol.values import clean_text

RUN: Final = "T-1"
TICKET: Final = {"complaint": "My espresso machine arrived damaged.", "price": 120}
_PAID: Final = Path("paid")


def tell(folder: Path | None, spec: str | None = None) -> Snapshot:
    env, name = {desk.HANG: str(_PAID)}, None
    if spec is not None:
        from plait.cli.demo.assessor import assessor

        env[desk.MODEL], name = spec, assessor(spec).name  # a bad one stops the demo here
    with stage(folder):
        _heading("A refund desk, whose worker will be killed at the worst moment")
        asyncio.run(_start())
        _say(f'Ticket {RUN}: "{TICKET["complaint"]}" It cost {TICKET["price"]}.')
        with DemoWorker(1, desk.__name__, env) as worker:
            _say(f"Worker 1 starts (pid {worker.pid}).")
            assessed = worker.until(RUN, _settled, longer=3 * desk.ASSESSING if spec else 0)
            approved = _assessment(assessed, name) and _approval(assessed)
            if approved:
                _crash(worker)
            else:
                end = worker.until(RUN, _settled)
        if approved:
            end = _recover()
        _heading(f"The trace (plait show {RUN})")
        trace = subprocess.run([*PLAIT, "show", RUN], stdin=subprocess.DEVNULL, stdout=sys.stdout)
        if trace.returncode:
            raise PlaitError("The trace could not be shown.")
        _audit(end, expected=int(approved))
        if folder is not None:
            _say(f"The log and the ledger are kept in {Path.cwd()}.")
    return end


def _assessment(assessed: Snapshot, model: str | None) -> bool:
    """Whether a refund is proposed."""
    if model and assessed.status == "failed":
        raise PlaitError(
            f"The model gave no assessment: {assessed.error}\n"
            "Check the model's name, its key and its server, or leave out --model."
        )
    [passage] = assessed.state["policy"]
    _say(f'It retrieves {passage["source"]}: "{passage["text"].splitlines()[-1]}"')
    if model is None:
        _say("The model is a stand-in, a few lines of Python. It proposes a full refund.")
        return True
    _say(f'{model} is asked whether a refund is due: "{_short(assessed.state["assessment"])}"')
    if assessed.state["amount"]:
        _say("Anything but a plain no goes to a person, as a proposal to refund in full.")
    return bool(assessed.state["amount"])


def _short(text: str) -> str:
    return clean_text(" ".join(text.split()), 200)


def _approval(parked: Snapshot) -> bool:
    if not parked.waits:
        raise PlaitError(f"The run should be waiting, but is {parked.status}: {parked.error}")
    _heading("The run parks for approval")
    question = parked.waits[0].question
    if sys.stdin.isatty() and sys.stdout.isatty():
        approved, by = typer.confirm(f"  {question}", default=True), "you"
    else:
        approved, by = True, "demo"
        _say(f"{question} There is no terminal to ask at, so the demo approves.")
    asyncio.run(_answer(approved, by))
    return approved


def _crash(worker: DemoWorker) -> None:
    _heading("The crash")
    worker.until(RUN, lambda _: _PAID.exists())
    _say("Worker 1 has paid, and the payment is on disk. The demo holds back the bank's reply.")
    worker.kill()
    _PAID.unlink()
    if "pay" in worker.until(RUN, lambda _: True).path:
        raise PlaitError("The payment was recorded before the kill, so the demo shows nothing.")
    _say(f"SIGKILL to pid {worker.pid}. The log says that `pay` began, but not how it ended.")


def _recover() -> Snapshot:
    _heading("The recovery")
    with DemoWorker(2, desk.__name__) as worker:
        _say(f"Worker 2 starts (pid {worker.pid}). Nobody tells it to resume anything.")
        end = worker.until(RUN, _settled)
    if receipt := end.state["receipt"]:
        _say(f"It finds `pay` in doubt, asks the bank through `reconcile`, and gets {receipt}.")
    return end


def _audit(end: Snapshot, expected: int) -> None:
    _heading(f"The ledger ({ledger.LEDGER})")
    payments = ledger.payments()
    for each in payments:
        _say("{receipt}  ticket {ticket}  amount {amount}  reference {reference}".format(**each))
    receipts = [each["receipt"] for each in payments]
    if end.status != "completed" or receipts != [end.state["receipt"]] * expected:
        raise PlaitError(
            f"The demo failed: the run is {end.status} with the receipt {end.state['receipt']}, "
            f"and the ledger holds {len(payments)} payments, where {expected} was due."
        )
    if expected:
        _say("The ledger holds one payment.")
    elif not end.state["amount"]:
        _say("The model said no, and the ledger is empty. Leave out --model to see the crash.")
    else:
        _say("The refund was declined, and the ledger is empty. Approve it to see the crash.")


def _settled(snapshot: Snapshot) -> bool:
    return snapshot.status != "running"


async def _start() -> None:
    async with Client() as client:
        await client.start(desk.graph, TICKET, id=RUN)


async def _answer(approved: bool, by: str) -> None:
    async with Client() as client:
        await client.run(RUN).signal("approval", approved, by=by)


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)


def _say(text: str) -> None:
    say(f"  {text}")
