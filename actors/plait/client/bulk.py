"""One order for every run that matches a filter.

The runs are chosen once, so each is met once, whatever becomes of its status meanwhile. Each page
of them is one transaction, so an interruption leaves every run either changed or untouched.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final, Literal, NamedTuple, get_args

from plait.client.control import why_not
from plait.client.doubts import could_repeat
from plait.client.session import Session, attributed
from plait.machine.batch import Batch
from plait.machine.rows import RunRow
from plait.machine.transitions import guard
from plait.protocol.errors import InvalidValue, Unavailable, UnreadableLog
from plait.protocol.names import root_of
from plait.protocol.records import Pause, Resume, RunRetry
from plait.protocol.requests import CancelRequest, Entry, OrderRequest, Refusal, Refused
from plait.store.commit import Commit, load
from plait.store.database import Transaction
from plait.store.families import append_all
from plait.store.listing import check_filter

Action = Literal["cancel", "retry", "pause", "resume"]

PAGE: Final = 250
_ORDERS: Final[dict[str, Pause | Resume | RunRetry]] = {
    "retry": RunRetry(),
    "pause": Pause(),
    "resume": Resume(),
}
_CHILD: Final = "it is a child of a run that does not match. Choose that run, or give this one's id"
_IN_DOUBT: Final = "it is in doubt, and a retry could repeat an effect. Settle it with `resolve`"
_DAMAGED: Final = "its rows are damaged, or come from a newer Plait"
_INACTIVE: Final = {"away": "it has been handed over to another log", "erased": "it is erased"}


@dataclass(frozen=True, slots=True)
class BulkResult:
    """What `client.bulk` did, or would do. Runs that are in neither list needed no change."""

    matched: int
    changed: list[str]
    refused: dict[str, str]  # the reason, by run id


class _Page(NamedTuple):
    changed: list[str]
    refused: dict[str, str]
    commit: Commit | None


@dataclass(frozen=True, kw_only=True)
class BulkOrder:
    action: Action
    status: str | None = None
    graph: str | None = None
    tenant: str | None = None
    labels: Mapping[str, str] | None = None
    all: bool = False
    undo: bool = False
    by: str | None = None
    reason: str | None = None

    def __post_init__(self) -> None:
        if self.action not in (actions := get_args(Action)):
            raise InvalidValue(
                f"There is no action {self.action!r:.40}. Use: {', '.join(actions)}."
            )
        _check_switches(all=self.all, undo=self.undo)
        if self.undo and self.action != "cancel":
            raise InvalidValue(f"Only a cancel can undo, and this is a {self.action}.")
        if self.all == any(
            check_filter(self.status, self.graph, self.tenant, self.labels).values()
        ):
            raise InvalidValue(
                f"Say which runs to {self.action}: either some, by status, graph, tenant or "
                "label, or every run, with all=True (--all)."
            )
        attributed(self.by, self.reason)

    async def select(self, session: Session) -> list[str]:
        """Oldest first, and without children that get the order from their top run."""
        wanted = check_filter(self.status, self.graph, self.tenant, self.labels)
        runs = await session.store.find_ids(**wanted)
        found = set(runs)
        return [run for run in runs if (top := root_of(run)) == run or top not in found]

    async def give(self, session: Session, runs: Sequence[str], dry_run: bool) -> BulkResult:
        _check_switches(dry_run=dry_run)
        result = BulkResult(len(runs), [], {})
        try:
            for first in range(0, len(runs), PAGE):
                await self._give_page(session, runs[first : first + PAGE], dry_run, result)
        except Unavailable as error:
            done = 0 if dry_run else len(result.changed)
            raise Unavailable(
                f"{error} At least {done:,} of {len(runs):,} runs were changed. "
                "It is safe to repeat the order."
            ) from None
        return result

    async def _give_page(
        self, session: Session, runs: Sequence[str], dry_run: bool, result: BulkResult
    ) -> None:
        store = session.store
        try:
            rows = (await store.runs(runs)).values() if self.action == "retry" else ()
            unsafe = {row.id for row in rows if await could_repeat(session, row)}
            entries = store.propose(*map(self._request, runs)).entries
            page = await store.database.transact(
                partial(self._transaction, session, entries, unsafe, dry_run)
            )
        except UnreadableLog:  # one damaged run must not keep the others from being mended
            await store.check_keys()
            if len(runs) == 1:
                result.refused[runs[0]] = _DAMAGED
                return
            for half in runs[: len(runs) // 2], runs[len(runs) // 2 :]:
                await self._give_page(session, half, dry_run, result)
            return
        if page.commit:
            store.committed(page.commit)
        result.changed.extend(page.changed)
        result.refused.update(page.refused)

    def _request(self, run: str) -> CancelRequest | OrderRequest:
        payload = attributed(self.by, self.reason)
        if self.action == "cancel":
            return CancelRequest(run, payload, self.undo)
        return OrderRequest(run, payload, _ORDERS[self.action])

    def _transaction(
        self, session: Session, entries: Sequence[Entry], unsafe: set[str], dry_run: bool
    ) -> Transaction[_Page]:
        batch = yield from load([entry.request for entry in entries], session.store.cipher)
        passed, refused = [], {}
        for entry in entries:
            rows = batch.runs.get(id := entry.request.run)
            # The rest of a filter never changes. This is checked again, now that the run is locked.
            if rows is None or self.status not in (None, rows.run.status):
                continue
            if refusal := _refusal(batch, entry):
                if why := self._objection(rows.run, refusal):
                    refused[id] = why
            elif id != root_of(id) or id in unsafe:
                refused[id] = _IN_DOUBT if id == root_of(id) else _CHILD
            else:
                passed.append(entry)
        done = (yield from append_all(session.store, passed)) if passed and not dry_run else None
        return _Page([entry.request.run for entry in passed], refused, done)

    def _objection(self, run: RunRow, refusal: Refusal) -> str | None:
        """None if the run needs nothing: who cancels a tenant's runs means no completed one."""
        meant = run.status == "failed" if self.action == "retry" else run.end is None
        if refusal == "duplicate" or not (meant or self.status):
            return None
        return _INACTIVE.get(refusal) or why_not(run, retry=self.action == "retry")


def _refusal(batch: Batch, entry: Entry) -> Refusal | None:
    try:
        guard(batch.runs[entry.request.run], entry, batch.runs, batch.now)
    except Refused as refused:
        return refused.refusal
    return None


def _check_switches(**switches: object) -> None:
    for name, value in switches.items():
        if not isinstance(value, bool):  # "false" would count as true
            raise InvalidValue(f"{name} must be True or False; got {value!r:.40}.")
