"""Verify a Plait export by the rules in README.md, without Plait.

python verify.py FILE KEY.pub [KEY.pub ...]      needs msgpack and cryptography
"""

import json
import struct
import sys
from base64 import b64decode
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgpack
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

SCHEMA = json.loads(Path(__file__).with_name("event.schema.json").read_bytes())
TYPES = SCHEMA["properties"]["type"]["enum"]
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Rejected(Exception):
    """Its arguments are the rule that is broken, and the line."""


@dataclass
class Run:
    events: int = 0
    head: bytes = b""
    sealed: int = 0  # the last event under a trusted seal, its own or an ancestor's
    stranger: int = 0  # its last seal by another key
    absent: int = 0  # payloads


class Verifier:
    def __init__(self, keys):
        self.keys, self.number, self.payloads = keys, 0, True
        self.runs, self.shapes = {}, set()
        self.children = {}  # by run: the hashes it has yet to show, and where its parent has them

    def require(self, holds, rule):
        if not holds:
            raise Rejected(rule, self.number)

    def read(self, lines):
        ended = False
        for self.number, text in enumerate(lines, 1):
            line = json.loads(text.decode(), object_pairs_hook=self.unique)
            self.require(not ended and (line["type"] == "export") == (self.number == 1), "frame")
            if line["type"] == "export":
                self.require(same(line["format"], 1), "format")
                self.children[line["run"]], self.payloads = {}, line["payloads"]
            elif line["type"] == "shape":
                self.shape(line)
            elif ended := line["type"] == "end":
                count = sum(run.events for run in self.runs.values())
                self.require(count and same(line, {"type": "end", "events": count}), "frame")
            else:
                self.event(line)
        self.require(ended, "frame")
        self.require(not any(self.children.values()), "child")
        runs = list(self.runs.values())
        self.require(runs[0].sealed and all(run.stranger <= run.sealed for run in runs), "key")

    def unique(self, pairs):
        self.require(len(dict(pairs)) == len(pairs), "syntax")
        return dict(pairs)

    def shape(self, line):
        text = b64decode(line["bytes"], validate=True)
        derived = {"type": "shape", "shape": json.loads(text), "bytes": line["bytes"]}
        self.require(same(line, {**derived, "fingerprint": sha256(text).hexdigest()}), "shape")
        self.shapes.add(line["fingerprint"])

    def event(self, line):
        raw = {part: line["bytes"][part] for part in ("envelope", "payload")}
        envelope, payload = (b64decode(text, validate=True) for text in raw.values())
        fields, hash = unpack(envelope), sha256(envelope).digest()
        self.require(same(fields[0], 1) and fields[3] in TYPES, "format")
        _, id, seq, type, time, actor, node, step, attempt, data, digest, previous = fields
        self.require(not payload or sha256(payload).digest() == digest, "digest")
        self.require(self.payloads or not payload, "frame")
        derived = {"type": type, "run": id, "seq": seq, "actor": actor, "node": node, "step": step}
        derived |= {"attempt": attempt, "data": data, "hash": hash.hex(), "bytes": raw}
        derived["time"] = datetime.fromtimestamp(time, UTC).isoformat(timespec="microseconds")
        derived["payload"] = unpack(payload)[1] if payload else None if digest else {}
        self.require(same(line, derived), "readable")

        self.require(id in self.children, "child")
        run = self.runs.setdefault(id, Run())
        self.require(id == next(reversed(self.runs)), "frame")
        self.require(seq == run.events + 1 and previous == run.head, "chain")
        self.require("shape" not in data or data["shape"] in self.shapes, "shape")
        run.events, run.head = seq, hash
        run.absent += bool(digest and not payload)
        bound = self.children[id].pop(hash.hex(), None)
        if bound and bound <= self.runs[parent_of(id)].sealed:
            run.sealed = seq
        if type == "child" and parent_of(data["run"]) == id:
            self.children.setdefault(data["run"], {}).setdefault(data["head"], seq)
        if type == "seal" and not same(data, {"ignored": True}):
            self.require((node, step, attempt, digest) == (None, None, None, b""), "seal")
            if self.signer(data, previous, time, actor) in self.keys:
                run.sealed = seq
            else:
                run.stranger = seq

    def signer(self, data, previous, time, actor):
        key, signature = bytes.fromhex(data["key"]), bytes.fromhex(data["signature"])
        spelt = {"status": data["status"], "key": key.hex(), "signature": signature.hex()}
        self.require(data == spelt, "seal")
        signed = b"plait-seal-1" + previous + struct.pack(">d", time)
        signed += data["status"].encode() + b"\0" + actor.encode()
        try:
            Ed25519PublicKey.from_public_bytes(key).verify(signature, signed)
        except InvalidSignature:
            raise Rejected("seal", self.number) from None
        return key


def parent_of(run):
    return run.rpartition("::")[0]


def same(read, derived):
    if isinstance(read, dict) and isinstance(derived, dict):
        return read.keys() == derived.keys() and all(same(read[k], derived[k]) for k in read)
    if isinstance(read, list) and isinstance(derived, list):
        return len(read) == len(derived) and all(map(same, read, derived))
    if type(derived) is int and derived.bit_length() > 14_000 and type(read) is str:
        return read == hex(derived)
    if type(derived) is float and type(read) is int:
        return float(read) == derived
    return read == derived and (type(read) is bool) == (type(derived) is bool)


def unpack(data):
    def big_integer(code, body):
        if code != 1:
            raise ValueError("unknown extension")
        return int.from_bytes(body, "big", signed=True)

    return msgpack.unpackb(data, ext_hook=big_integer)


def verify(lines, keys):
    """Each run by its id, or raises `Rejected`. Lines and raw public keys are bytes."""
    verifier = Verifier(keys)
    try:
        verifier.read(lines)
    except MALFORMED:
        raise Rejected("syntax", verifier.number) from None
    return verifier.runs


def read_key(path):
    return load_pem_public_key(Path(path).read_bytes()).public_bytes_raw()


def main(arguments):
    if len(arguments) < 2:
        return __doc__
    try:
        with open(arguments[0], "rb") as file:
            runs = verify(file, [read_key(path) for path in arguments[1:]])
    except Rejected as rejected:
        return "Rejected by the rule {!r}, at line {}.".format(*rejected.args)
    except OSError as error:
        return f"{error.filename} cannot be read: {error.strerror}. Check the path."
    except (ValueError, AttributeError, UnsupportedAlgorithm):
        return "A key is not an Ed25519 public key in PEM form. Use the .pub of `plait keygen`."
    for id, run in runs.items():
        print(f"{id!a}: {run.events} events, sealed to {run.sealed}, {run.absent} payloads absent")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
