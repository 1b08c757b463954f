"""A measured figure, beside its target."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.value <= self.at_most
        return None if self.at_least is None else self.value >= self.at_least

    def plain(self) -> dict[str, Any]:
        return asdict(self) | {"met": self.met}

    def __str__(self) -> str:
        target = f"<= {self.at_most:,g}" if self.at_most is not None else ""
        target = f">= {self.at_least:,g}" if self.at_least is not None else target
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        value = f"{number(self.value):>9} {self.unit:8}"
        return f"  {self.name:54}{value}{target:10}{verdict:8}{self.detail}".rstrip()


def ratio(name: str, base: float, other: float, unit: str, **target: float) -> Figure:
    return Figure(name, other / base, "x", f"{number(base)} -> {number(other)} {unit}", **target)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.2f}"
