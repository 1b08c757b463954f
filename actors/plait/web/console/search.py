"""Finding open questions. Their text may be encrypted in the log, so no query can search it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

from plait.client import Client, inbox
from plait.client.inbox import Cursor, Waiting
from plait.client.session import session_of
from plait.machine.snapshot import item_of
from plait.store import reports
from plait.store.tokens import Token
from plait.web import paging
from plait.web.console import questions
from plait.web.console.questions import OpenQuestion
from plait.web.console.values import text_of

READ: Final = 1000  # for one page, at most


@dataclass(frozen=True)
class Wanted:
    q: str = ""
    graph: str = ""
    tenant: str = ""
    mine: str = ""  # any text means: only those that the person may answer

    def matches(self, each: Waiting, token: Token) -> bool:
        fold, step, run = each.fold, each.step, each.fold.run
        if self.graph not in ("", run.graph) or self.tenant not in ("", run.tenant):
            return False
        if self.mine and questions.barred(step.allow, token):
            return False
        labels = [f"{name}={value}" for name, value in fold.labels.items()]
        about = [run.id, run.graph, step.node, fold.keys.get(step.id), step.allow, labels]
        about.append(item_of(fold, step) if self.q else None)
        text = "\n".join(_texts([about, fold.questions.get(step.id)])).casefold() if self.q else ""
        return all(word in text for word in self.q.casefold().split())


@dataclass(frozen=True)
class Found:
    questions: list[OpenQuestion]
    more: Cursor | None
    count: str


async def search(client: Client, wanted: Wanted, token: Token, after: Cursor | None) -> Found:
    session, filtered = session_of(client), wanted != Wanted()
    read, more = await inbox.waiting(session, "answer", after, READ if filtered else paging.SIZE)
    matching = [each for each in read if wanted.matches(each, token)]
    total = await reports.count_attention(session.store, "answer")
    count = f"{total:,} {'question is' if total == 1 else 'questions are'} waiting."
    if filtered:
        among = f" among the {len(read):,} searched for this page" if more or after else ""
        count += f" {len(matching):,} {'matches' if len(matching) == 1 else 'match'}{among}."
    if matching[paging.SIZE :]:
        more = matching[paging.SIZE - 1].cursor
    asked = [await questions.opened(client, it.fold, it.step) for it in matching[: paging.SIZE]]
    return Found([each for each in asked if each], more, count)


def _texts(value: Any) -> Iterator[str]:
    parts = [value]
    for part in parts:
        if isinstance(part, dict):
            parts += [*part, *part.values()]
        elif isinstance(part, list):
            parts += part
        elif part is not None:
            yield text_of(part)
