"""Printing the tracebacks of a run, and debugging at one."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout

from plait.causes import Causes
from plait.cli.terminal import say
from plait.machine.snapshot import Snapshot
from plait.protocol.events import Event
from plait.protocol.names import SEPARATOR


class Tracebacks:
    """Each distinct one in a run's log, with the places where it was raised."""

    def __init__(self) -> None:
        self.found: dict[str, list[str]] = {}

    def note(self, event: Event) -> None:
        if b"traceback" not in event.payload_bytes:  # most payloads need not be decoded
            return
        payload, of = event.payload, f" ({event.node})" if event.node else ""
        for text in payload.get("traceback"), *payload.get("tracebacks", {}).values():
            if text:
                self.found.setdefault(text, []).append(f"event {event.seq}{of}")

    def add_children(self, snapshot: Snapshot) -> None:
        """A child's doubt or stall is not in its parent's log."""
        for text, places in standing(snapshot, own_doubts=False).items():
            self.found.setdefault(text, places)


def standing(snapshot: Snapshot, *, own_doubts: bool = True) -> dict[str, list[str]]:
    """Those of what has stopped the run: its error, its stall and its doubts."""
    found: dict[str, list[str]] = {}
    if snapshot.traceback:
        found[snapshot.traceback] = ["the error" if snapshot.error else "the stall"]
    for doubt in snapshot.doubts:
        if doubt.traceback and (own_doubts or SEPARATOR in doubt.id):
            found.setdefault(doubt.traceback, []).append(f"{doubt.name} (step {doubt.step})")
    return found


def say_tracebacks(found: Mapping[str, list[str]], *, err: bool = False) -> None:
    for text, places in found.items():
        more = f" and {len(places) - 3:,} more" * (len(places) > 3)
        say(err=err)
        say((f"Behind {', '.join(places[:3])}{more}:", "title"), err=err)
        for line in text.rstrip("\n").expandtabs().split("\n"):
            say("  " + line, err=err)


def cause_of(snapshot: Snapshot, causes: Causes) -> BaseException | None:
    """A doubt's text joins those of its tool and of `reconcile`, so it may match no exception."""
    texts = standing(snapshot)
    matches = [error for text in texts if (error := causes.of(snapshot.id, text)) is not None]
    return matches[0] if matches else causes.last(snapshot.id) if texts else None


def post_mortem(error: BaseException | None, *, err: bool) -> None:
    import pdb

    if error is None:
        return say(("--pdb: no exception in this process stopped the run.", "warn"), err=True)
    with redirect_stdout(sys.stderr if err else sys.stdout):
        say()
        pdb.post_mortem(error.__traceback__)
