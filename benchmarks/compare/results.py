"""The samples, and the figures that follow from them."""

from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

from .measure import Sample
from .systems import System
from .workloads import Workload


@dataclass
class Results:
    systems: list[System]
    workloads: list[Workload]
    cells: set[tuple[str, str]]  # the systems and workloads, by name, that are measured together
    setup: dict[str, Any]
    samples: dict[tuple[str, str], list[Sample]] = field(default_factory=dict)
    failures: dict[tuple[str, str], str] = field(default_factory=dict)

    def covers(self, system: System, workload: Workload) -> bool:
        return (system.name, workload.name) in self.cells

    def taken(self, system: System, workload: Workload) -> list[Sample]:
        """Empty if any round failed: a median of the lucky rounds would flatter."""
        key = system.name, workload.name
        return [] if key in self.failures else self.samples.get(key, [])

    def rate(self, system: System, workload: Workload) -> float | None:
        samples = self.taken(system, workload)
        return median(sample.steps_per_second for sample in samples) if samples else None

    def stored(self, system: System, workload: Workload) -> float | None:
        samples = self.taken(system, workload)
        return median(sample.stored_bytes for sample in samples) if samples else None

    def ratios(self, system: System, workload: Workload) -> list[float]:
        """In each round, Plait over the best peer on its database. Empty if any of them failed."""
        peers = [
            self.taken(peer, workload)
            for peer in self.systems
            if peer.peer and peer.database == system.database and self.covers(peer, workload)
        ]
        own = self.taken(system, workload)
        if system.peer or not (own and peers and all(peers)):
            return []
        return [
            ours.steps_per_second / max(sample.steps_per_second for sample in theirs)
            for ours, *theirs in zip(own, *peers, strict=True)
        ]

    def ratio(self, system: System, workload: Workload) -> float | None:
        ratios = self.ratios(system, workload)
        return median(ratios) if ratios else None

    def plain(self) -> dict[str, Any]:
        figures = [
            {
                "system": system.name,
                "workload": workload.name,
                "steps_per_second": self.rate(system, workload),
                "stored_bytes": self.stored(system, workload),
                "ratio": self.ratio(system, workload),
                "ratios": self.ratios(system, workload),
                "target": system.targets.get(workload.name),
                "samples": [asdict(sample) for sample in self.taken(system, workload)],
                "failure": self.failures.get((system.name, workload.name)),
            }
            for workload in self.workloads
            for system in self.systems
            if self.covers(system, workload)
        ]
        workloads = [asdict(workload) for workload in self.workloads]
        return {"setup": self.setup, "workloads": workloads, "figures": figures}
