"""Blobs in a bucket of S3, or of a server that speaks its API."""

import re
from asyncio import to_thread
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any, Final
from urllib.parse import parse_qsl, unquote, urlsplit

from plait.extras import require
from plait.protocol.errors import InvalidSetting, Unavailable
from plait.store.blobs.chunks import CHUNK, in_chunks

_PART: Final = 8 << 20
_ABSENT: Final = ("NoSuchKey", "NoSuchUpload", "404")
_URL: Final = re.compile(r"s3://([^:@/?#]+:[^@/?#]+@)?[\w.-]{3,255}(/[^@?#]*)?(\?[^@#]*)?", re.A)
_ENDPOINT: Final = re.compile(r"https?://[\w.:\[\]-]+/?", re.A)


class _Absent(Unavailable):
    pass


class Bucket:
    def __init__(self, url: str, namespace: str) -> None:
        if not (_URL.fullmatch(url) and url.isprintable()):
            raise _misspelt()
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        endpoint, region = options.pop("endpoint", None), options.pop("region", None)
        if options or not (endpoint is None or _ENDPOINT.fullmatch(endpoint)):
            raise _misspelt()
        self._boto = require("boto3", "s3")
        self._errors = require("botocore.exceptions", "s3")
        self._bucket, prefix = parts.netloc.rpartition("@")[2], unquote(parts.path).strip("/")
        self._folder = f"{prefix}/{namespace}".lstrip("/")
        self._options = {
            "endpoint_url": endpoint,
            "region_name": region,
            "aws_access_key_id": parts.username and unquote(parts.username),
            "aws_secret_access_key": parts.password and unquote(parts.password),
        }
        self.url = f"s3://{self._bucket}/{prefix}" + (f"?endpoint={endpoint}" if endpoint else "")

    async def put(self, blob: str, chunks: AsyncIterator[bytes]) -> None:
        key, parts = self._key(blob), in_chunks(chunks, _PART)
        if len(part := await anext(parts, b"")) < _PART:
            await self._ask("put_object", Key=key, Body=part)
            return
        begun = await self._ask("create_multipart_upload", Key=key)
        upload, sent = {"Key": key, "UploadId": begun["UploadId"]}, list[dict[str, Any]]()
        while part:
            number = len(sent) + 1
            reply = await self._ask("upload_part", **upload, PartNumber=number, Body=part)
            sent.append({"PartNumber": number, "ETag": reply["ETag"]})
            part = await anext(parts, b"")
        await self._ask("complete_multipart_upload", **upload, MultipartUpload={"Parts": sent})

    async def get(self, blob: str) -> AsyncGenerator[bytes, None]:
        try:
            reply = await self._ask("get_object", Key=self._key(blob))
        except _Absent:
            return
        with closing(reply["Body"]) as body, self._reaching():
            while chunk := await to_thread(body.read, CHUNK):
                yield chunk

    async def delete(self, blob: str) -> bool:
        key = self._key(blob)
        unfinished = (await self._ask("list_multipart_uploads", Prefix=key)).get("Uploads", [])
        for upload in unfinished:
            await self._ask("abort_multipart_upload", Key=key, UploadId=upload["UploadId"])
        try:
            await self._ask("head_object", Key=key)
        except _Absent:
            return bool(unfinished)
        await self._ask("delete_object", Key=key)
        return True

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    @cached_property
    def _client(self) -> Any:
        config = require("botocore.config", "s3").Config(
            connect_timeout=5,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=64,
            # Many compatible servers lack the newer checksums, and a file has its own digest.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return self._boto.Session().client("s3", config=config, **self._options)

    def _key(self, blob: str) -> str:
        return f"{self._folder}/{blob}"

    async def _ask(self, method: str, **arguments: Any) -> Any:
        with self._reaching():  # the client is made on the thread too, since that reads files
            return await to_thread(
                lambda: getattr(self._client, method)(Bucket=self._bucket, **arguments)
            )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Only the kind of an error is told: a server's own words may quote the request."""
        try:
            yield
        except (self._errors.ClientError, self._errors.BotoCoreError) as error:
            reply = getattr(error, "response", None) or {}
            code = reply.get("Error", {}).get("Code") or type(error).__name__
            raise (_Absent if code in _ABSENT else Unavailable)(
                f"The bucket for files, {self.url}, cannot be used: {code!r:.60}. Check "
                "PLAIT_FILES, that the bucket exists, and the credentials and what they allow."
            ) from None


def _misspelt() -> InvalidSetting:
    """The URL is not echoed: a secret that was not escaped could be in any part of it."""
    return InvalidSetting(
        "PLAIT_FILES must look like s3://BUCKET/PREFIX, with ?endpoint=https://HOST&region=NAME "
        "if you need them. In s3://KEY:SECRET@BUCKET, write / as %2F."
    )
