"""Each place for files, seen from outside Plait."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from plait.client.session import session_of
from plait.store.blobs.table import Table


@dataclass
class Place:
    settings: dict
    url: str

    async def blobs(self, client) -> list[bytes]:
        """All that it holds. An upload that was left unfinished counts too."""
        namespace = self.settings["namespace"]
        if self.url.startswith("file:"):
            folder = Path(self.url.removeprefix("file://"), namespace)
            return [path.read_bytes() for path in folder.glob("*/*")]
        if self.url.startswith("s3:"):
            return _objects(self.url, namespace)
        database = session_of(client).store.database
        names = await sql(self.settings, "SELECT DISTINCT blob FROM file_parts")
        return [b"".join([part async for part in Table(database).get(name)]) for (name,) in names]


async def sql(settings, query):
    if settings["log"].startswith("sqlite"):
        import sqlite3

        with closing(sqlite3.connect(settings["log"].removeprefix("sqlite:///"))) as db, db:
            [prefix] = [
                name.removesuffix("file_parts")
                for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
                if name.endswith("file_parts")
            ]
            return db.execute(query.replace(" file", f" {prefix}file", 1)).fetchall()
    import asyncpg

    connection = await asyncpg.connect(settings["log"])
    try:
        return await connection.fetch(
            query.replace(" file", f" plait_{settings['namespace']}.file")
        )
    finally:
        await connection.close()


def _objects(url, namespace):
    import boto3

    parts = urlsplit(url)
    bucket, prefix = parts.hostname, f"{parts.path.strip('/')}/{namespace}/".lstrip("/")
    login = {
        "aws_access_key_id": unquote(parts.username),
        "aws_secret_access_key": unquote(parts.password),
    }
    [endpoint] = parse_qs(parts.query)["endpoint"]
    with closing(boto3.client("s3", endpoint_url=endpoint, **login)) as s3:
        listed = s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
        begun = s3.list_multipart_uploads(Bucket=bucket).get("Uploads", [])
        whole = [s3.get_object(Bucket=bucket, Key=each["Key"])["Body"].read() for each in listed]
        return whole + [b"unfinished" for each in begun if each["Key"].startswith(prefix)]


@pytest.fixture(params=["sqlite", "postgres", "folder", "s3"])
def place(request, tmp_path, namespace) -> Place:
    log, url = f"sqlite:///{tmp_path}/plait.db", "database"
    if request.param == "postgres":
        log = request.getfixturevalue("postgres_url")
    elif request.param == "folder":
        url = (tmp_path / "blobs").as_uri()
    elif request.param == "s3":
        url = request.getfixturevalue("s3_url")
    broker = request.getfixturevalue("rabbitmq_url") if request.param == "postgres" else None
    return Place({"log": log, "broker": broker, "namespace": namespace, "files": url}, url)
