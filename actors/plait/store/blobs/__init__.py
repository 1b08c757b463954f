"""Where the bytes of files are kept: in the log's own database, in a folder, or in S3."""

from pathlib import Path
from urllib.parse import unquote

from plait.protocol.errors import InvalidSetting
from plait.store.blobs.base import Place
from plait.store.blobs.folder import Folder
from plait.urls import redact


def make_place(url: str, namespace: str) -> Place:
    if url.startswith("file:///") and (path := unquote(url.removeprefix("file://"))).isprintable():
        return Folder(Path(path), namespace)
    raise InvalidSetting(
        f"The URL for files (PLAIT_FILES), {redact(url)!r}, is not understood. Use "
        "file:///ABSOLUTE/FOLDER or s3://BUCKET/PREFIX, or none to keep them in the log's database."
    )
