"""What is compared, and how far ahead Plait aims to be."""

from dataclasses import dataclass, field

SQLITE, POSTGRESQL = "SQLite", "PostgreSQL"

# For each workload, Plait's steps a second over those of the best peer on the same database.
EMBEDDED = {"many": 8, "latency": 2, "long": 2, "map": 5}
WITHOUT_BROKER = {"latency": 1}
DISTRIBUTED = {"many": 5, "latency": 0.25, "long": 0.2, "map": 3}


@dataclass(frozen=True)
class System:
    name: str
    label: str
    database: str
    library: str
    distributed: bool = False
    delta: bool = False
    targets: dict[str, float] = field(default_factory=dict)
    threads: tuple[str, ...] = ()  # the workloads on which a peer's blocking API is its faster one

    @property
    def peer(self) -> bool:
        return self.library != "plait"

    @property
    def title(self) -> str:
        return f"{self.label}, {self.database}"


ALONE = ("latency", "long")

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
            "Plait distributed",
            POSTGRESQL,
            "plait",
            distributed=True,
            targets=DISTRIBUTED,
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
