"""Which runs use which files. It changes in the same transaction as their events do.

A file's row is locked both to add a use and to remove the last, so neither can miss the other.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Final, NamedTuple

from plait.machine.batch import Receipt
from plait.protocol import requests
from plait.protocol.errors import InvalidValue, Unavailable, UnknownFile, UnreadableLog
from plait.protocol.events import Event
from plait.protocol.files import File, as_file, files_in, ids_in
from plait.protocol.names import root_of
from plait.protocol.requests import Entry, LogRequest
from plait.protocol.values import pack, unpack
from plait.store.database import Each, Query, Transaction
from plait.store.encryption.cipher import Cipher
from plait.store.keyring import admit

GRACE: Final = 86400.0  # for which a file waits for a run to use it
_FROM_PEOPLE: Final = (
    requests.AnswerRequest,
    requests.SignalRequest,
    requests.KeepRequest,
    requests.ResolutionRequest,
    requests.EditRequest,
    requests.ForkRequest,
)


class Saved(NamedTuple):
    """What a file's row holds under the log's key."""

    file: File
    key: bytes | None  # of its blob, if that is encrypted

    def pack(self, cipher: Cipher) -> bytes:
        return cipher.encrypt(pack([asdict(self.file), self.key]))

    @classmethod
    def read(cls, id: str, data: bytes, cipher: Cipher) -> "Saved":
        plain = cipher.decrypt(data)
        try:
            file, key = unpack(plain)
            return cls(as_file(file), key)
        except (ValueError, TypeError):
            raise UnreadableLog(
                f"The row of file {id} is damaged. Restore the log from a backup."
            ) from None

    def check(self, given: File) -> None:
        """A name and a type are only what someone has said, so they may be changed."""
        if (given.size, given.sha256) != (self.file.size, self.file.sha256):
            raise InvalidValue(
                f"The file {given.name!r:.60} was saved with another size or digest. "
                "Pass it on as it came."
            )


def unknown_file(file: File | str) -> UnknownFile:
    which = f"{file.name!r:.60} ({file.id})" if isinstance(file, File) else file
    return UnknownFile(
        f"This log has no file {which}. It was not saved here, or no run used it within a day, or "
        "its runs have been erased or pruned. Save it again."
    )


def finish_blob(cipher: Cipher, blob: str, saved: Saved) -> Transaction[None]:
    """The blob is whole, and becomes the file."""
    yield from admit(cipher)
    if not (yield Query("finish_blob", [blob, saved.file.id, GRACE, saved.pack(cipher)])):
        raise Unavailable(
            "The file was dropped before it was whole, since saving took over a day or its run "
            "was erased. Save it again."
        )


def take_in(cipher: Cipher, blobs: Mapping[str, Saved]) -> Transaction[None]:
    """Finish the blobs of an import, except for the files that this log has already."""
    ids = sorted(saved.file.id for saved in blobs.values())
    present = {row[0]: row[1] for row in (yield Query("lock_files", [ids]))}
    for blob, saved in blobs.items():
        if (id := saved.file.id) in present:
            Saved.read(id, present[id], cipher).check(saved.file)
        else:
            yield from finish_blob(cipher, blob, saved)


def note(events: Iterable[Event]) -> Transaction[dict[str, bytes]]:
    """Keep the files that these mention, and give their rows. It asks nothing if there are none."""
    uses = {(root_of(each.run), id) for each in events for id in ids_in(each.payload_bytes)}
    if not uses:
        return {}
    locked = yield Query("lock_files", [sorted({id for _, id in uses})])
    rows = {row[0]: row[1] for row in locked}
    yield Query("keep_files", [[*rows]])
    yield Each("insert_file_uses", sorted(use for use in uses if use[1] in rows))
    return rows


def check_given(
    entries: Sequence[Entry], receipts: Sequence[Receipt], rows: dict[str, bytes], cipher: Cipher
) -> None:
    """Raise if a caller has named a file that is not here. What a body returns is always logged."""
    for entry, receipt in zip(entries, receipts, strict=True):
        if ids_in(entry.payload) and receipt.event and _is_from_outside(entry.request):
            for file in map(as_file, files_in(entry.request.payload)):
                if file.id not in rows:
                    raise unknown_file(file)
                Saved.read(file.id, rows[file.id], cipher).check(file)


def release(roots: Collection[str]) -> Transaction[None]:
    """These families use no file any more. One that no other uses is condemned."""
    users = {row[0]: row[1] for row in (yield Query("delete_file_uses", [[*roots]]))}
    if users:
        yield Query("lock_files", [sorted(users)])
        yield Each("condemn_unused_file", [(id, run, b"") for id, run in sorted(users.items())])
    yield Query("condemn_files_saved_by", [[*roots], b""])


def _is_from_outside(request: LogRequest) -> bool:
    if isinstance(request, requests.StartRequest):
        return request.parent is None
    return isinstance(request, _FROM_PEOPLE)
