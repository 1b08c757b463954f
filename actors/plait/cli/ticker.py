"""Chunks on stderr as they come. A bar marks each line, so none can pass for Plait's own."""

import sys
from typing import Any, Final, TextIO

import typer

from plait.audit.wording import printable, value_text
from plait.cli.terminal import say
from plait.protocol.names import SEPARATOR, step_ref
from plait.store.follower import Chunk

_MARGIN: Final = " " * 20


class _Interrupting:
    """Stands in for stderr while a line is open, so that a log line starts on one of its own."""

    def __init__(self, ticker: "Ticker", stream: TextIO) -> None:
        self._ticker, self.stream = ticker, stream

    def write(self, text: str) -> int:
        self._ticker.close()
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class Ticker:
    def __init__(self, run: str) -> None:
        self._prefix = run + SEPARATOR
        self._next: tuple[str, int, int] | None = None  # the chunk that would go on from here
        self._in_line = False

    def show(self, chunk: Chunk) -> None:
        step = step_ref(chunk.run, chunk.step).removeprefix(self._prefix)
        if self._next != (step, chunk.attempt, chunk.index):
            more = ", continued" * (chunk.index > 0)
            self._note(f"┌ {chunk.node} (step {step}), attempt {chunk.attempt}{more}")
        match chunk.value:
            case str(text):
                self._write(text)
            case {"call": int(number)} if len(chunk.value) == 1:
                self._note(f"├ call {value_text(number)}")
            case other:
                self._note(f"├ {value_text(other)}")
        self._next = (step, chunk.attempt, chunk.index + 1)

    def close(self) -> None:
        """Make way for other output."""
        self._restore_stderr()
        if self._in_line:
            typer.echo(err=True)
        self._in_line, self._next = False, None

    def _note(self, text: str) -> None:
        self.close()
        say((_MARGIN + text, "quiet"), err=True)

    def _write(self, text: str) -> None:
        *lines, rest = text.replace("\t", "    ").split("\n")
        for line in lines:
            self._put(line, ends=True)
        if rest:
            self._put(rest, ends=False)

    def _put(self, text: str, *, ends: bool) -> None:
        self._restore_stderr()
        bar = "" if self._in_line else _MARGIN + typer.style("│ ", dim=True)
        typer.echo(bar + printable(text), nl=ends, err=True)
        self._in_line = not ends
        if self._in_line:
            sys.stderr = _Interrupting(self, sys.stderr)

    def _restore_stderr(self) -> None:
        if isinstance(sys.stderr, _Interrupting):
            sys.stderr = sys.stderr.stream
