"""A trial's own notes, which outlive a kill: one JSON line for each write, with no buffer."""

import json
from pathlib import Path
from typing import Any


class TrialJournal:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "journal.jsonl"

    def write(self, kind: str, value: Any) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps([kind, value], default=repr).encode() + b"\n")

    def read(self, kind: str) -> list[Any]:
        *lines, _torn = self._path.read_bytes().split(b"\n") if self._path.exists() else [b""]
        return [value for each, value in map(json.loads, lines) if each == kind]

    def last(self, kind: str) -> Any:
        return next(reversed(self.read(kind)), None)
