"""Erasure from every place: the log, the dead letters, files' bytes, and the database's pages."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from plait.client.session import Session, attributed, check_ref
from plait.protocol.errors import Conflict, InvalidValue, PlaitError, Unavailable
from plait.protocol.names import root_of
from plait.protocol.values import pack
from plait.store import erasure
from plait.store.erasure import Reach


async def top(session: Session, run: str) -> str:
    if (await session.row(check_ref(run))).id != root_of(run):
        raise InvalidValue(f"Run {run!r} is a child. Erase its top run, {root_of(run)!r}.")
    return run


async def select(session: Session, runs: Sequence[str], labels: Mapping[str, str]) -> list[str]:
    """The top runs to erase: those named, or those of the families that have the labels."""
    if runs and labels:
        raise InvalidValue("Say what to erase: either runs or labels.")
    if labels:
        return await erasure.labelled(session.store, labels)
    return [await top(session, run) for run in runs]


async def survey(session: Session, roots: Sequence[str]) -> Reach:
    return _together([await erasure.survey(session.store, root) for root in roots])


async def erase(
    session: Session, roots: Sequence[str], by: str | None, reason: str | None, *, partly: bool
) -> Reach:
    connection, payload = session.connection, attributed(by, reason)
    reach = _together(
        [await erasure.erase(connection.store, root, payload, partly=partly) for root in roots]
    )
    if not reach.ended:
        return reach
    # A dead letter may not decode, so it is searched. What else it held, the sweeper sends again.
    names = [pack(run) for run in reach.ended]

    def names_one(body: bytes) -> bool:
        with suppress(PlaitError):
            body = connection.store.cipher.decrypt(body)
        return any(name in body for name in names)

    try:
        await connection.broker.drop_dead_letters(names_one)
        await connection.files.delete_condemned(set(reach.ended))
        await connection.store.database.scrub()
    except Unavailable as error:
        again = ", ".join(run for run in reach.ended if run == root_of(run))
        raise Unavailable(
            f"The payloads are erased, but copies may be left. {error} Then erase again: {again}"
        ) from None
    return reach


async def erase_one(session: Session, run: str, by: str | None, reason: str | None) -> None:
    reach = await erase(session, [await top(session, run)], by, reason, partly=False)
    if reach.live:
        who = "It is live" if run in reach.live else f"Live forks copy it: {', '.join(reach.live)}"
        raise Conflict(
            f"Run {run!r} was not erased. {who}. Wait for the end or cancel, and settle any doubt."
            " A worker with the router role must also have seen it end."
        )


def _together(reaches: Sequence[Reach]) -> Reach:
    ended = {run for reach in reaches for run in reach.ended}
    return Reach(sorted(ended), sorted({run for reach in reaches for run in reach.live} - ended))
