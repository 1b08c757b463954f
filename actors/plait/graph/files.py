"""What a body can do with files."""

from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from plait.protocol.errors import InvalidGraph
from plait.protocol.files import FileRef


@runtime_checkable  # so that a pydantic model, or a framework's tool, can hold a Context
class Files(Protocol):
    def save(self, content: Any, name: str | None, media_type: str | None) -> Any: ...

    def read(self, file: FileRef) -> Any: ...

    def read_stream(self, file: FileRef) -> Any: ...


@dataclass(kw_only=True)
class FileContext:
    """Part of `Context`. Await its methods in an `async def`; in a plain `def` they block."""

    _files: Files | None = field(default=None, repr=False)

    def save(self, content: Any, *, name: str | None = None, media_type: str | None = None) -> Any:
        """Save bytes, a path, an open binary file or a stream of bytes, and give its `File`."""
        return self._own_files("save").save(content, name, media_type)

    def read(self, file: FileRef) -> Any:
        """All of a file's bytes, checked against its digest."""
        return self._own_files("read").read(file)

    def read_stream(self, file: FileRef) -> Any:
        """A file's bytes in chunks, for `async for`, or for `for` in a plain `def`."""
        return self._own_files("read_stream").read_stream(file)

    def _own_files(self, method: str) -> Files:
        if self._files is None:
            raise InvalidGraph(
                f"Only a step that is being run has ctx.{method}. A flow's own code may run again, "
                "so move this into a function, and await ctx.call(function). In a test, run the "
                "graph in plait.testing.sandbox."
            )
        return self._files
