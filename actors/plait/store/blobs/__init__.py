"""Where the bytes of files are kept: in the log's own database, in a folder, or in S3."""

from pathlib import Path
from urllib.parse import unquote

from plait.protocol.errors import InvalidSetting
from plait.store.blobs.base import Place
from plait.store.blobs.folder import Folder
from plait.store.blobs.s3 import Bucket


def make_place(url: str, namespace: str) -> Place:
    if url.startswith("file:///") and (path := unquote(url.removeprefix("file://"))).isprintable():
        return Folder(Path(path), namespace)
    if url.startswith("s3://"):
        return Bucket(url, namespace)
    raise InvalidSetting(
        "The place for files (PLAIT_FILES) is not understood. Use file:///ABSOLUTE/FOLDER, "
        "s3://BUCKET/PREFIX, or database, which is the default."
    )
