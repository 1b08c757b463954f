"""Sealing a run that has parked or ended, once its stored chain has been read back and holds."""

from typing import Final

from plait.machine.rows import RunRow
from plait.protocol.errors import UnreadableLog
from plait.protocol.events import check_link
from plait.protocol.requests import SealRequest
from plait.protocol.seals import Signer, is_seal, sealed_by
from plait.store.store import Store

_REMEMBERED: Final = 1000


class Sealer:
    def __init__(self, store: Store, signer: Signer) -> None:
        self._store, self._signer = store, signer
        # So that a chat, which parks at every turn, is not read from its start each time.
        self._verified: dict[tuple[str, str], tuple[int, bytes]] = {}

    async def seal(self, run: RunRow) -> SealRequest:
        """Raises `UnreadableLog` if the chain, or an earlier seal, does not verify."""
        key = (run.id, run.nonce)  # a pruned run's id can be used again
        wanted, (seq, head) = (run.seq, run.head), self._verified.pop(key, (0, b""))
        async for event in self._store.events(run.id, seq):
            if event.seq > wanted[0]:
                break
            check_link(event, seq, head)
            if is_seal(event) and not sealed_by(event):
                raise UnreadableLog(f"The seal at event {event.seq} of {run.id!r} does not hold.")
            seq, head = event.seq, event.hash
        if (seq, head) != wanted:
            raise UnreadableLog(f"The events of {run.id!r} have changed since they were read.")
        self._verified[key] = wanted
        if len(self._verified) > _REMEMBERED:
            del self._verified[next(iter(self._verified))]
        return SealRequest(run.id, None, head, self._signer)
