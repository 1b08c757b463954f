"""Full-text search over a folder of text files, with SQLite's FTS5."""

import os
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from plait.diagnostics import logger
from plait.graph.retriever import Passage
from plait.protocol.errors import InvalidSetting, InvalidValue
from plait.protocol.values import brief, clean_text
from plait.retrieval.chunks import chunks
from plait.retrieval.terms import match_expression, searchable
from plait.text import decode_text

_TABLES = """
CREATE TABLE passages (id INTEGER PRIMARY KEY, path TEXT, line INTEGER, text TEXT);
CREATE INDEX passages_by_path ON passages (path);
CREATE VIRTUAL TABLE words USING fts5(
    text, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* Co Mn Mc'"
);
"""
_SEARCH = """
SELECT passages.text, path, line, -bm25(words) AS score
FROM words JOIN passages ON passages.id = words.rowid
WHERE words MATCH ? ORDER BY score DESC, path, line, id LIMIT ?
"""
# File times are coarse: a file this fresh could change again and keep the same time.
_FRESH_SECONDS = 2


class _Indexed(NamedTuple):
    stamp: tuple[int, ...] | None
    content: int


class FolderRetriever:
    """Searches the text files in a folder, and finds the paragraphs that best match a query.

    It ranks them by BM25, with English stemming. The first query builds an index in memory, and
    each later query brings it up to date.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        limit: int = 4,
        patterns: str | Sequence[str] = ("*.txt", "*.md", "*.markdown", "*.rst"),
    ) -> None:
        if type(limit) is not int or not 0 < limit < 2**31:
            raise InvalidValue(f"limit must be a number of passages, 1 or more; got {brief(limit)}")
        self.folder = Path(folder).expanduser().absolute()
        self.limit = limit
        self.patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        self._lock = threading.Lock()
        self._index: sqlite3.Connection | None = None
        self._files: dict[str, _Indexed] = {}

    def __repr__(self) -> str:
        return f"FolderRetriever({str(self.folder)!r})"

    def retrieve(self, query: str) -> list[Passage]:
        """Return at most `limit` passages for `query`, best first."""
        if not isinstance(query, str):
            raise InvalidValue(f"a query must be text; got {brief(query)}")
        expression = match_expression(query)
        with self._lock:
            index = self._index = self._index or self._open()
            self._refresh(index)
            rows = index.execute(_SEARCH, (expression, self.limit)).fetchall() if expression else []
        return [
            Passage(text, f"{path}:{line}", score, {"path": path, "line": line})
            for text, path, line, score in rows
        ]

    def _open(self) -> sqlite3.Connection:
        index = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, index.close)
        try:
            index.executescript(_TABLES)
        except sqlite3.OperationalError as error:
            raise InvalidSetting(
                f"FolderRetriever needs a Python whose SQLite has FTS5 ({error})"
            ) from error
        return index

    def _refresh(self, index: sqlite3.Connection) -> None:
        if not self.folder.is_dir():
            problem = "is not a folder" if self.folder.exists() else "does not exist"
            raise InvalidSetting(
                f"{self.folder} {problem}; give FolderRetriever a folder of text files "
                "(a relative path starts at the working directory)"
            )
        found = dict(self._scan())
        for name in self._files.keys() - found.keys():
            _replace(index, name, "")
            del self._files[name]
        for name, status in found.items():
            stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
            known = self._files.get(name)
            if known is None or known.stamp != stamp:
                fresh = abs(time.time() - status.st_mtime) < _FRESH_SECONDS
                self._files[name] = _Indexed(None if fresh else stamp, self._read(index, name))
        if not found:
            logger().warning("no file to search", folder=str(self.folder), patterns=self.patterns)

    def _read(self, index: sqlite3.Connection, name: str) -> int:
        """Index a file unless its content is as it was, and give that content's hash."""
        content, text = 0, ""
        try:
            data = (self.folder / name).read_bytes()
            content = hash(data)
            if name in self._files and self._files[name].content == content:
                return content
            text = decode_text(data)
        except (OSError, InvalidValue) as error:
            logger().warning(
                "file skipped", file=clean_text(str(self.folder / name)), why=str(error)
            )
        _replace(index, name, text)
        return content

    def _scan(self) -> Iterator[tuple[str, os.stat_result]]:
        for parent, folders, names in os.walk(self.folder, onerror=_warn_of_folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            prefix = Path(parent).relative_to(self.folder).as_posix()
            for name in names:
                relative = name if prefix == "." else f"{prefix}/{name}"
                if name.startswith(".") or not self._wanted(relative):
                    continue
                try:
                    status = os.stat(os.path.join(parent, name))
                except OSError:  # a broken link, or deleted since it was listed
                    continue
                if stat.S_ISREG(status.st_mode):
                    yield relative, status

    def _wanted(self, relative: str) -> bool:
        path = PurePosixPath(relative.lower())
        return any(path.match(pattern.lower().removeprefix("**/")) for pattern in self.patterns)


def _replace(index: sqlite3.Connection, name: str, text: str) -> None:
    path = clean_text(name)  # a file's name need not be valid Unicode
    with index:
        index.execute(
            "DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE path = ?)", (path,)
        )
        index.execute("DELETE FROM passages WHERE path = ?", (path,))
        for line, chunk in chunks(text):
            row = index.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?)", (path, line, chunk))
            index.execute(
                "INSERT INTO words (rowid, text) VALUES (?, ?)", (row.lastrowid, searchable(chunk))
            )


def _warn_of_folder(error: OSError) -> None:
    logger().warning("folder skipped", why=clean_text(str(error)))
