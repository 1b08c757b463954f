"""The little that files need of a place to keep bytes in."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Protocol


class Place(Protocol):
    """Its methods raise `Unavailable` for whatever may pass. A blob is written only once."""

    @property
    def url(self) -> str:
        """What the log notes beside each blob, so it holds no secret."""

    async def put(self, blob: str, chunks: AsyncIterator[bytes]) -> None:
        """Once it returns, the blob is durable. If it does not, `delete` removes what is left."""

    def get(self, blob: str) -> AsyncGenerator[bytes, None]:
        """It gives nothing if the blob is not here."""

    async def delete(self, blob: str) -> bool:
        """Whether anything of it was here."""

    def close(self) -> None: ...
