"""The demo's bank: a file with one line for each payment. Asked twice, it pays twice."""

import json
import os
from pathlib import Path
from typing import Any, Final

LEDGER: Final = Path("ledger.jsonl")


def payments() -> list[dict[str, Any]]:
    text = LEDGER.read_text() if LEDGER.exists() else ""
    return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]


def transfer(ticket: str, amount: int, reference: str) -> str:
    receipt = f"R-{len(payments()) + 1:04}"
    payment = {"receipt": receipt, "ticket": ticket, "amount": amount, "reference": reference}
    with LEDGER.open("a") as file:
        file.write(json.dumps(payment) + "\n")
        file.flush()
        os.fsync(file.fileno())
    return receipt


def find(reference: str) -> str | None:
    return next((each["receipt"] for each in payments() if each["reference"] == reference), None)
