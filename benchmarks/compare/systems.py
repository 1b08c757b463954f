"""What is compared, and how far ahead Plait aims to be."""

from dataclasses import dataclass, field

from .workloads import Workload

SQLITE, POSTGRESQL = "SQLite", "PostgreSQL"

# For each workload, Plait's steps a second over those of the best peer on the same database.
EMBEDDED = {"many": 8, "latency": 2, "long": 2, "map": 5, "agent": 2, "agents": 6}
WITHOUT_BROKER = {"latency": 1}
DISTRIBUTED = {"many": 5, "latency": 0.3, "long": 0.2, "map": 3}
COMBINED = {"many": 5, "latency": 0.6, "map": 3}

# The ratios that the manual leads with.
HEADLINE = {
    "plait-sqlite": tuple(EMBEDDED),
    "plait-distributed": tuple(COMBINED),
    "plait-combined": tuple(COMBINED),
}


@dataclass(frozen=True)
class System:
    name: str
    label: str
    database: str
    library: str
    workers: tuple[tuple[str, ...], ...] = ()  # the roles of each process beside the client
    delta: bool = False
    targets: dict[str, float] = field(default_factory=dict)
    threads: tuple[str, ...] = ()  # the workloads on which a peer's blocking API is its faster one

    @property
    def peer(self) -> bool:
        return self.library != "plait"

    @property
    def distributed(self) -> bool:
        return bool(self.workers)

    def performs(self, workload: Workload) -> bool:
        """DBOS has no agent loop of its own, and agents are compared in one process."""
        return workload.shape != "agent" or not (self.library == "dbos" or self.distributed)

    def in_headline(self, workload: Workload) -> bool:
        """Whether it is needed for one of those ratios, on either side."""
        if not self.peer:
            return workload.name in HEADLINE.get(self.name, ())
        rivals = (name for name in HEADLINE if SYSTEMS[name].database == self.database)
        return any(workload.name in HEADLINE[name] for name in rivals)

    @property
    def title(self) -> str:
        return f"{self.label}, {self.database}"


ALONE = ("latency", "long", "agent")

SYSTEMS = {
    system.name: system
    for system in (
        System("plait-sqlite", "Plait embedded", SQLITE, "plait", targets=EMBEDDED),
        System("langgraph-sqlite", "LangGraph", SQLITE, "langgraph", threads=ALONE),
        System(
            "langgraph-delta-sqlite",
            "LangGraph delta",
            SQLITE,
            "langgraph",
            delta=True,
            threads=ALONE,
        ),
        System("dbos-sqlite", "DBOS", SQLITE, "dbos", threads=ALONE),
        System("plait-postgres", "Plait embedded", POSTGRESQL, "plait", targets=WITHOUT_BROKER),
        System(
            "plait-distributed",
            "Plait, roles apart",
            POSTGRESQL,
            "plait",
            workers=(("router",), ("model",), ("tool",)),
            targets=DISTRIBUTED,
        ),
        System(
            "plait-combined",
            "Plait, workers route",
            POSTGRESQL,
            "plait",
            workers=(("router", "model"), ("router", "tool")),
            targets=COMBINED,
        ),
        System("langgraph-postgres", "LangGraph", POSTGRESQL, "langgraph", threads=ALONE),
        System(
            "langgraph-delta-postgres",
            "LangGraph delta",
            POSTGRESQL,
            "langgraph",
            delta=True,
            threads=ALONE,
        ),
        System("dbos-postgres", "DBOS", POSTGRESQL, "dbos", threads=ALONE),
    )
}
