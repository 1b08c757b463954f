"""The outside world: a fake bank, whose ledger is files that Plait knows nothing about."""

import os
from contextlib import suppress
from pathlib import Path


class Bank:
    def __init__(self, folder: Path, *, honours_keys: bool = False) -> None:
        self._folder, self._honours_keys = folder, honours_keys

    def announce(self, what: str) -> None:
        """Say what this process is in the middle of, so that a fault can be aimed at it."""
        self._write(what, str(os.getpid()))

    def pay(self, run: str, key: str) -> None:
        self._write("calls", f"{run} {key}")

    def has_paid(self, key: str) -> bool:
        return any(call.endswith(key) for call in self.lines("calls"))

    def payments(self) -> list[str]:
        """The run of each. Every call pays, unless the bank honours keys and has seen this one."""
        calls = self.lines("calls")
        return [call.split()[0] for call in (set(calls) if self._honours_keys else calls)]

    def lines(self, name: str) -> list[str]:
        with suppress(FileNotFoundError):
            return (self._folder / name).read_text().splitlines()
        return []

    def _write(self, name: str, line: str) -> None:
        with (self._folder / name).open("a") as file:  # one write, which no kill can split
            file.write(f"{line}\n")
