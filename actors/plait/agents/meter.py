"""What a model request has used so far, which counts if its attempt is killed before it ends."""

import asyncio
import json
from collections.abc import Callable
from functools import cached_property
from typing import Final, Self

from plait.graph.context import Context, add_usage, requests_of, usage_changed
from plait.protocol.usage import Counts, added

_CHARACTERS: Final = 4  # to a token, roughly
_INPUT: Final = ("input_tokens", "cache_read_tokens", "cache_write_tokens")


class Meter:
    """Enter it around a request. One that ends by itself is for the caller to record.

    `reported` gives the provider's counts so far, and `sent` what the model was shown. What the
    provider has yet to count is estimated from lengths, and also summed as `estimated_tokens`.
    """

    def __init__(
        self,
        ctx: Context,
        sent: Callable[[], object],
        priced: Callable[[Counts], Counts],
        reported: Callable[[], Counts] = dict,
    ) -> None:
        self._ctx, self._priced, self._reported, self._sent = ctx, priced, reported, sent
        self._requests = requests_of(ctx)
        self._counted: float = 0  # tokens of output, by the provider
        self._characters = 0  # since it counted them

    def __enter__(self) -> Self:
        return self.begin()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end(error)

    def begin(self) -> Self:
        self._requests.append(self)
        usage_changed(self._ctx)
        return self

    def end(self, error: BaseException | None = None) -> None:
        self._requests.remove(self)
        if isinstance(error, asyncio.CancelledError):
            add_usage(self._ctx, self.so_far())

    def streamed(self, text: str) -> None:
        if (counted := self._reported().get("output_tokens", 0)) != self._counted:
            self._counted, self._characters = counted, 0
        self._characters += len(text)

    def so_far(self) -> Counts:
        counts = self._reported()
        read = 0 if any(map(counts.get, _INPUT)) else self._input
        is_behind = counts.get("output_tokens", 0) == self._counted
        written = self._characters // _CHARACTERS if is_behind else 0
        used = self._priced(added(counts, {"input_tokens": read, "output_tokens": written}))
        return used | {"estimated_tokens": read + written} if read or written else used

    @cached_property
    def _input(self) -> int:
        """Only on demand, since a request that ends at once should not pay for it."""
        return len(json.dumps(self._sent(), ensure_ascii=False, default=str)) // _CHARACTERS
