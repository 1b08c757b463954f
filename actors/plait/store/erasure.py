"""Removing the payloads of a run, of its descendants and of its forks, in one transaction."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from plait.machine.control import has_ended
from plait.protocol.events import Data
from plait.protocol.names import check_name, root_of
from plait.protocol.records import Erasure
from plait.store import families, file_uses
from plait.store.commit import Commit
from plait.store.database import Query, Transaction
from plait.store.families import Family
from plait.store.store import Store


class Reach(NamedTuple):
    """The runs that hold one run's data, with their children."""

    ended: list[str]
    live: list[str]  # those without a parent only


async def survey(store: Store, root: str) -> Reach:
    """What `erase` would do."""
    return (await store.database.transact(partial(_survey, store, root)))[0]


async def erase(store: Store, root: str, payload: Data, *, partly: bool) -> Reach:
    """If some are live, the others are erased only if `partly`."""

    def transaction() -> Transaction[tuple[Reach, Commit | None]]:
        reach, ended = yield from _survey(store, root)
        if reach.live and not partly:
            return Reach([], reach.live), None
        yield from families.drop_copies(reach.ended)
        yield from file_uses.release({*map(root_of, reach.ended)})
        if not (whole := [run for run in ended if not run.erased]):
            return reach, None
        yield Query("erase_payloads", [[run.id for run in whole], b""])
        entries = families.one_each(store, whole, Erasure(), payload)
        return reach, (yield from families.append_all(store, entries))

    reach, done = await store.database.transact(transaction)
    if done:
        store.committed(done)
    return reach


def _survey(store: Store, root: str) -> Transaction[tuple[Reach, Family]]:
    ended, live = [], []
    seen, wanted = {root}, {root}
    while wanted:  # a run that is locked gains no fork
        found = yield from families.lock(wanted)
        nonces = []
        for id, family in found.items():
            if (yield from _erasable(store, family)):
                ended += family
                nonces += [run.nonce for run in family]
            else:
                live.append(id)
        wanted = {root_of(fork) for (fork,) in (yield Query("find_forks", [nonces]))} - seen
        seen |= wanted
    return Reach([run.id for run in ended], live), ended


def _erasable(store: Store, family: Family) -> Transaction[bool]:
    """A run that was handed over lives elsewhere, and what is here is a copy."""
    if family[0].erased:
        return True
    if not (family[0].away or has_ended(family)):
        return False
    entries = families.one_each(store, family, Erasure(), {})
    return not (yield from families.refusal(store, entries))


async def labelled(store: Store, labels: Mapping[str, str]) -> list[str]:
    """The top runs of the families in which a run has all these labels."""
    found = []
    for name, value in labels.items():
        pair = check_name(name, "A label's name"), check_name(value, "A label's value")
        records = await store.database.fetch("find_labelled", *pair)
        found.append({run for (run,) in records})
    return sorted({root_of(run) for run in set.intersection(*found)})
