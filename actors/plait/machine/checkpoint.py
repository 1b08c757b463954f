"""A fold as bytes, so that a long run need not be read from its start. It is disposable."""

from collections import deque
from dataclasses import fields
from hashlib import sha256
from typing import Any, Final

from msgspec import convert, to_builtins

from plait.machine.fold import Fold
from plait.machine.journal import Journal
from plait.machine.rows import RunRow, StepRow, pack_row, read_row
from plait.machine.strands import OpenFork, State, Strand
from plait.protocol.errors import UnreadableLog
from plait.protocol.names import ROOT
from plait.protocol.patches import Patch
from plait.protocol.values import pack, unpack

_LAYOUT: Final = 5  # raise it when `Fold` changes: older checkpoints are then passed over
_PLAIN: Final = (
    "moving",
    "ended",
    "alarms",
    "hooks",
    "undoable",
    "uncollected",
    "questions",
    "keys",
    "early",
    "notices",
    "errors",
    "incomplete",
    "usage",
    "provisional",
    "labels",
    "breakpoints",
    "error",
    "stalled",
    "tracebacks",
    "problems",
    "offers",
    "traceback",
    "stall_traceback",
)


def pack_checkpoint(fold: Fold) -> bytes:
    names = {name: index for index, name in enumerate(dict.fromkeys(fold.path))}
    body = pack(
        {
            "layout": _LAYOUT,
            "run": pack_row(fold.run),
            "steps": [pack_row(step) for step in fold.steps.values()],
            "state": fold.state,
            "strands": [_pack_strand(strand) for strand in fold.strands.values()],
            "flows": to_builtins(fold.flows),
            "names": list(names),
            "path": [names[name] for name in fold.path],
            "mail": {name: list(unread) for name, unread in fold.mail.items()},
            **{name: getattr(fold, name) for name in _PLAIN},
        }
    )
    return sha256(body).digest() + body  # no chain covers it, and a damaged state may still decode


def read_checkpoint(data: bytes) -> Fold | None:
    """None if it cannot be used, in which case the events say the same."""
    digest, body = data[:32], data[32:]
    if sha256(body).digest() != digest:
        return None
    try:
        saved = unpack(body)
        return _restore(saved) if saved["layout"] == _LAYOUT else None
    except (ValueError, TypeError, LookupError, UnreadableLog):
        return None


def without_overwritten(patch: Patch) -> Patch:
    """A patch of the same effect, in which no field is replaced twice."""
    last = {field: index for index, (op, field, _) in enumerate(patch) if op == "replace"}
    short, replaced = [], set()
    for index, change in enumerate(patch):
        op, field, _ = change
        if op == "replace" and field not in replaced:
            replaced.add(field)
            short.append(patch[last[field]])  # in the first one's place, so fields keep their order
        elif field not in replaced or index > last[field]:
            short.append(change)
    return short


def _restore(saved: dict[str, Any]) -> Fold:
    run = read_row(RunRow, saved["run"])
    fold = Fold(run.id)
    fold.run = fold.rows.run = run
    steps = (read_row(StepRow, step) for step in saved["steps"])
    fold.steps.update((step.id, step) for step in steps)
    for strand in saved["strands"]:
        fork = strand.pop("fork")
        fold.strands[strand["id"]] = Strand(
            state=State({}), fork=fork and OpenFork(**fork), **strand
        )
    fold.strands[ROOT].state = State(saved["state"])
    fold.rebase()
    fold.flows.update(convert(saved["flows"], dict[str, Journal]))
    fold.path = [saved["names"][index] for index in saved["path"]]
    fold.mail = {name: deque(unread) for name, unread in saved["mail"].items()}
    for name in _PLAIN:
        setattr(fold, name, saved[name])
    return fold


def _pack_strand(strand: Strand) -> dict[str, Any]:
    saved = _shallow(strand)
    del saved["state"], saved["checked_state"]
    saved["patch"] = without_overwritten(strand.patch)
    return {**saved, "fork": strand.fork and _shallow(strand.fork)}


def _shallow(value: Strand | OpenFork) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(value)}
