"""The work that every system is given, and the check of what it returns."""

import base64
import random
from dataclasses import dataclass, replace
from typing import Literal

ANSWER = "Done."


@dataclass(frozen=True)
class Workload:
    name: str
    shape: Literal["chain", "map", "agent"]
    runs: int  # started at once
    steps: int  # in each run; even, since a chain goes round two nodes. An agent's are turns.
    size: int  # bytes that each step appends

    @property
    def title(self) -> str:
        if self.shape == "map":
            return f"a map over {self.steps:,} items of {self.size:,} B"
        runs = "1 run" if self.runs == 1 else f"{self.runs:,} runs at once"
        if self.shape == "agent":
            return f"an agent, {runs}, {self.steps:,} turns"
        return f"{runs}, {self.steps:,} steps of {self.size:,} B"

    @property
    def prompt(self) -> str:
        """What an agent is asked, and `next_call` reads."""
        return f"{self.steps} {self.size}"

    @property
    def warm_up(self) -> tuple["Workload", ...]:
        return (replace(self, runs=4, steps=4),) if self.shape == "agent" else WARM_UP

    def scaled(self, factor: float) -> "Workload":
        """More or fewer runs if there are several, or else more or fewer steps."""
        if self.runs > 1:
            return replace(self, runs=max(2, round(self.runs * factor)))
        return replace(self, steps=2 * max(1, round(self.steps * factor / 2)))

    def check(self, results: list[list[str]]) -> None:
        """Raise unless every step of every run appended one item of its own."""
        counts = [len(items) for items in results]
        if counts != [self.steps] * self.runs:
            raise ValueError(f"Expected {self.runs} lists of {self.steps} items; got {counts}.")
        items = [item for result in results for item in result]
        if any(len(item) != self.size for item in items):
            raise ValueError(f"An item is not {self.size} bytes long.")
        if len(set(items)) != len(items):
            raise ValueError("An item was appended twice.")


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("many", "chain", runs=200, steps=20, size=200),
        Workload("latency", "chain", runs=1, steps=200, size=200),
        Workload("long", "chain", runs=1, steps=1000, size=1000),
        Workload("map", "map", runs=1, steps=1000, size=200),
        Workload("agent", "agent", runs=1, steps=100, size=200),
        Workload("agents", "agent", runs=100, steps=10, size=200),
    )
}
STORAGE_WORKLOAD = "long"

# Both shapes always, so that every worker is up and every queue declared before the clock starts.
WARM_UP = (
    Workload("warm-up", "chain", runs=4, steps=4, size=20),
    Workload("warm-up", "map", runs=1, steps=4, size=20),
)


def next_call(prompt: str, messages: int) -> tuple[str, dict[str, int]] | None:
    """The instant model's mind: the id and arguments of its next call, until it has made all."""
    turns, size = map(int, prompt.split())
    done = messages // 2
    return (f"call-{done}", {"size": size}) if done < turns else None


def tool_results(contents: list[str]) -> list[str]:
    """From a conversation: the prompt, a call and its result for each turn, and the answer."""
    if contents[-1] != ANSWER or any(contents[1:-1:2]):
        raise ValueError("The conversation is not calls and results in turn, and then the answer.")
    return contents[2::2]


def text(size: int) -> str:
    """Random, so that no store gains much by compressing it."""
    return base64.b64encode(random.randbytes(size))[:size].decode()
