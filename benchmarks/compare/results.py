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
    setup: dict[str, Any]
    samples: dict[tuple[str, str], list[Sample]] = field(default_factory=dict)
    failures: dict[tuple[str, str], str] = field(default_factory=dict)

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

    def ratio(self, system: System, workload: Workload) -> float | None:
        """Plait over the best peer on the same database, unless any of them failed."""
        peers = [other for other in self.systems if other.peer]
        rates = [self.rate(peer, workload) for peer in peers if peer.database == system.database]
        own = self.rate(system, workload)
        if system.peer or own is None or not rates or None in rates:
            return None
        return own / max(filter(None, rates))

    def plain(self) -> dict[str, Any]:
        figures = [
            {
                "system": system.name,
                "workload": workload.name,
                "steps_per_second": self.rate(system, workload),
                "stored_bytes": self.stored(system, workload),
                "ratio": self.ratio(system, workload),
                "target": system.targets.get(workload.name),
                "samples": [asdict(sample) for sample in self.taken(system, workload)],
                "failure": self.failures.get((system.name, workload.name)),
            }
            for workload in self.workloads
            for system in self.systems
        ]
        workloads = [asdict(workload) for workload in self.workloads]
        return {"setup": self.setup, "workloads": workloads, "figures": figures}
