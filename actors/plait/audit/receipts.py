"""A receipt: one event's hash, kept elsewhere, which exposes a log that was cut back."""

import json
from pathlib import Path
from typing import Final, NamedTuple

from plait.audit.records.files import replacing
from plait.protocol.errors import InvalidValue
from plait.text import decode_text

_LARGEST: Final = 1 << 16


class SealReceipt(NamedTuple):
    run: str
    seq: int
    hash: str


def read_receipt(path: Path) -> SealReceipt:
    try:
        with path.open("rb") as file:
            found = json.loads(decode_text(file.read(_LARGEST)))
    except OSError as error:
        raise InvalidValue(f"The receipt {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError):
        found = None
    match found:
        case {"type": "receipt", "run": str(run), "seq": int(seq), "hash": str(hash)} if seq > 0:
            return SealReceipt(run, seq, hash)
    raise InvalidValue(
        f"{path} is not a receipt. `plait verify --save-receipt NEW_FILE` writes one."
    )


def write_receipt(path: Path, receipt: SealReceipt) -> None:
    with replacing(path) as file:
        file.write(json.dumps({"type": "receipt", **receipt._asdict()}) + "\n")
