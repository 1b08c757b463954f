"""Seals: an Ed25519 signature over a run's chain, logged as an event of that chain."""

import struct
from hashlib import sha256
from typing import Final, Protocol

from plait.protocol.events import Event
from plait.protocol.records import Seal

_CONTEXT: Final = b"plait-seal-1"


class Signer(Protocol):
    @property
    def public(self) -> bytes: ...

    def sign(self, message: bytes) -> bytes: ...


def key_id(public: bytes) -> str:
    return sha256(public).hexdigest()[:16]


def sealed_bytes(previous: bytes, time: float, status: str, actor: str) -> bytes:
    """`previous` stands for every event before the seal, and the rest for the seal itself."""
    return _CONTEXT + previous + struct.pack(">d", time) + f"{status}\0{actor}".encode()


def make_seal(signer: Signer, previous: bytes, time: float, status: str, actor: str) -> Seal:
    signature = signer.sign(sealed_bytes(previous, time, status, actor))
    return Seal(status, signer.public.hex(), signature.hex())


def is_seal(event: Event) -> bool:
    """A fork's copy of a seal keeps its number, but signs nothing."""
    return event.type == "seal" and event.data != {"ignored": True}


def sealed_by(event: Event) -> bytes | None:
    """The public key that made this seal, or None if the signature does not hold."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    data = event.data
    unsigned = (event.node, event.step, event.attempt, event.digest)
    if unsigned != (None, None, None, b"") or data.keys() != {"status", "key", "signature"}:
        return None
    try:
        public, signature = bytes.fromhex(data["key"]), bytes.fromhex(data["signature"])
        message = sealed_bytes(event.previous, event.time, data["status"], event.actor)
        Ed25519PublicKey.from_public_bytes(public).verify(signature, message)
    except (InvalidSignature, ValueError, TypeError):
        return None
    return public if (public.hex(), signature.hex()) == (data["key"], data["signature"]) else None
