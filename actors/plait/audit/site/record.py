"""What a site remembers of what it has published. It is kept in the site, so it is public too."""

import re
from typing import Final, Literal
from uuid import UUID, uuid4

from pydantic import BaseModel, Field

from plait.protocol.names import short_digest

RECORD: Final = "plait-site.json"
Withheld = Literal["erased", "sensitive", "asked"]


class Head(BaseModel):
    seq: int
    hash: str


class SiteEntry(BaseModel):
    """A run and its descendants."""

    graph: str
    status: str
    created: float
    updated: float
    usage: dict[str, float]
    withheld: Withheld | None
    heads: dict[str, Head]


class PublishedTrial(BaseModel):
    place: str
    verdict: str
    recovery: str
    problems: list[str]


class Crashtest(BaseModel):
    graph: str
    ok: bool
    published: float
    needs_person: list[str]
    warnings: list[str]
    trials: list[PublishedTrial]
    withheld: bool = False
    sensitive: bool | None = None  # whether its graph has such a field; an older report cannot say

    @property
    def kills(self) -> int:
        return sum(trial.verdict != "not_reached" for trial in self.trials)

    def withhold(self) -> None:
        """These may quote the state."""
        self.withheld, self.warnings = True, []
        for trial in self.trials:
            trial.problems = []


class Record(BaseModel):
    format: Literal[1] = 1
    id: UUID = Field(default_factory=uuid4)
    title: str = "Public record"
    base_url: str = ""
    runs: dict[str, SiteEntry] = {}
    crashtests: dict[str, Crashtest] = {}


def folder_name(name: str) -> str:
    """Safe on any file system and in any URL. The digest keeps `A/b` and `a b` apart."""
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return f"{readable}-{short_digest(name)[:16]}".lstrip("-")
