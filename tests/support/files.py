"""The files of a log that a test has opened by itself."""

from plait.settings import Settings
from plait.store.file_store import FileStore
from plait.store.store import Store


def files_of(log: Store) -> FileStore:
    return FileStore(log, Settings.read(None, None, None))
