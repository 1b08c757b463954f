"""Reading a large field without validating again what earlier steps have validated.

Plain values never change, and a fold hands the same objects to step after step. So a stretch of a
field is known by the identity of its items, and each reader gets a private copy from its mould.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from operator import is_
from typing import Any, Final, NamedTuple

from plait.graph.state.codec import Codec
from plait.graph.state.field import Field
from plait.graph.state.mould import CannotCopy, Mould
from plait.protocol.errors import InvalidValue
from plait.protocol.values import Plain, pack

MAX_BYTES: Final = 32 * 2**20
_STRETCHES: Final = (256, 16, 1)  # aligned, so that appending leaves the earlier ones as they are
_READS: Final = 3  # before a mould is made, which costs several reads
_PART: Final = 400  # bytes, roughly, for an entry or for a part of a mould


class _Reused(NamedTuple):
    reads: int
    weight: int = _PART
    items: list[Plain] | None = None  # held, so that their ids stay theirs
    mould: Mould | None = None


class Reader:
    """Safe to share between threads. It drops what was least recently used."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        self._entries = OrderedDict[Hashable, _Reused]()
        self._lock = threading.Lock()

    def read(self, field: Field, plain: Plain, what: str) -> Any:
        """What `field.codec.read` gives."""
        if field.is_native:  # pydantic checks and copies it in one pass, as fast as a mould
            return field.codec.read(plain, what)
        if not (field.is_divisible and plain and type(plain) in (list, dict)):
            return self._stretch(field.codec, plain, [plain], what)
        try:
            first, *rest = (self._stretch(field.codec, *each, what) for each in _stretches(plain))
        except InvalidValue:  # it must name the place in the whole field
            return field.codec.read(plain, what)
        join = first.extend if type(plain) is list else first.update
        for each in rest:
            join(each)
        return first

    def _stretch(self, codec: Codec, plain: Plain, items: list[Plain], what: str) -> Any:
        key = (codec, id(type(plain)), id(items[0]), id(items[-1]), len(items))
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
        if entry and entry.items:
            if all(map(is_, entry.items, items)):
                return entry.mould.copy() if entry.mould else codec.read(plain, what)
            entry = None
        value, reads = codec.read(plain, what), entry.reads + 1 if entry else 1
        self._keep(key, _Reused(reads) if reads <= _READS else self._cast(value, items))
        return value

    def _cast(self, value: Any, items: list[Plain]) -> _Reused:
        weight, mould = _PART + 2 * len(pack(items)) + 64 * len(items), None
        with suppress(CannotCopy, RecursionError):
            mould = Mould(value)
        return _Reused(0, weight + _PART * len(mould or ()), items, mould)

    def _keep(self, key: Hashable, entry: _Reused) -> None:
        if entry.weight > self._max_bytes:
            entry = _Reused(-1000)  # too large to keep, so it is not soon worth another try
        with self._lock:
            old = self._entries.pop(key, None)
            self._entries[key] = entry
            self._bytes += entry.weight - (old.weight if old else 0)
            while self._bytes > self._max_bytes:
                self._bytes -= self._entries.popitem(last=False)[1].weight


def _stretches(plain: Any) -> Iterator[tuple[Plain, list[Plain]]]:
    """Each stretch of a list or dict, and the objects that it is made of."""
    keys, values = (None, plain) if type(plain) is list else (list(plain), list(plain.values()))
    start = 0
    for size in _STRETCHES:
        while (end := start + size) <= len(values):
            items = values[start:end]
            if keys is None:
                yield items, items
            else:
                yield dict(zip(keys[start:end], items, strict=True)), keys[start:end] + items
            start = end
