"""What models behind an HTTP API share: keys, connections, and errors without secrets."""

import asyncio
import json
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, ClassVar
from urllib.parse import urlsplit

from plait.agents.base import Model, Price, Progress, Request
from plait.agents.messages import Message, ToolCall
from plait.agents.providers.failures import classify
from plait.core.errors import InvalidSetting
from plait.core.values import brief, clean_text
from plait.extras import require
from plait.graph.outcomes import Fail, Retry

Json = dict[str, Any]
Events = AsyncIterator[Json]
Reader = Callable[[Events, Progress], Awaitable[Message]]
_RESERVED = frozenset({"model", "messages", "input", "system", "instructions", "tools", "stream"})


class ServedModel(Model):
    _sdk: ClassVar[str]  # also the extra, and the prefix of its environment variables
    _home: ClassVar[str]

    def __init__(
        self,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        max_tokens: int | None = None,
        price: Price | None = None,
        fallbacks: Sequence[Model | str] = (),
        **settings: Any,
    ) -> None:
        if max_tokens is not None:
            if type(max_tokens) is not int or max_tokens < 1:
                raise InvalidSetting(f"max_tokens must be 1 or more; got {brief(max_tokens)}.")
            settings["max_tokens"] = max_tokens
        # Headers may hold secrets, so they stay out of the settings, which are recorded.
        self._headers: dict[str, str] = dict(settings.pop("extra_headers", {}))
        settings |= settings.pop("extra_body", {})
        if taken := sorted(_RESERVED & settings.keys()):
            raise InvalidSetting(f"{taken[0]} is not a setting: Plait sets it for each call.")
        if "timeout" in settings or "max_retries" in settings:
            raise InvalidSetting("Set timeouts and retries on the model's step, not on the model.")
        super().__init__(name, price=price, fallbacks=fallbacks, settings=settings)
        self._api_key = api_key
        self._url = base_url or os.environ.get(f"{self._sdk.upper()}_BASE_URL") or self._home
        self._host = _host(self._url)
        self._at_home = self._url.removesuffix("/") == self._home

    @abstractmethod
    def _connect(self, sdk: Any, **options: Any) -> Any: ...

    @abstractmethod
    def _exchange(self, client: Any, request: Request) -> tuple[Any, Json, Reader]:
        """The SDK's method, the body to send with it, and what reads the answer."""

    async def complete(self, request: Request, progress: Progress) -> Message:
        key = self._key()
        # A client for each call belongs to no event loop, and leaves no connection behind.
        async with await asyncio.to_thread(self._client, key) as client:
            create, body, read = self._exchange(client, request)
            needed = {n: body.pop(n) for n in ("messages", "input", "max_tokens") if n in body}
            try:
                # As `extra_body`, settings reach servers that know more of them than the SDK does.
                stream = await create(model=request.model, stream=True, extra_body=body, **needed)
                async with stream, aclosing(_plain(stream)) as events:
                    return await read(events, progress)
            except Exception as error:
                failure = self._failure(error, key)
        raise failure  # out here, so that it does not hold on to the SDK's error, and so the key

    def _key(self) -> str:
        variable = f"{self._sdk.upper()}_API_KEY"
        key = (self._api_key or (os.environ.get(variable, "") if self._at_home else "")).strip()
        if self._at_home and not key:
            raise Fail(f"{self.name} needs a key. Set {variable}, or pass api_key=.")
        if not (key.isascii() and key.isprintable()):
            raise Fail(f"The key for {self.name} has characters that no key has. Copy it again.")
        return key

    def _client(self, key: str) -> Any:
        try:
            sdk = require(self._sdk, self._sdk)
        except InvalidSetting as missing:
            raise Fail(str(missing)) from None
        # Given no key at all, an SDK would look for the user's own.
        options = {"api_key": key or "none", "base_url": self._url}
        return self._connect(sdk, max_retries=0, default_headers=self._headers, **options)

    def _failure(self, error: Exception, key: str) -> Exception:
        remedy = f"Check {self._sdk.upper()}_API_KEY or api_key=, and what that key may use."
        found = classify(error, remedy if self._at_home else "Pass this server's key as api_key=.")
        text = str(found)
        headers = [part for value in self._headers.values() for part in value.split()[-1:]]
        for secret in (key, urlsplit(self._url).password, *headers):
            if secret and len(secret) > 3:  # a shorter one is a placeholder
                text = text.replace(secret, "***")
        text = f"{self.name} at {self._host}: {clean_text(text, 1500)}"
        return Retry(text, after=found.after) if isinstance(found, Retry) else Fail(text)


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    except (ValueError, AttributeError):
        pass
    raise InvalidSetting("A model's base_url must look like http://localhost:8000/v1.")


async def _plain(stream: Any) -> Any:
    async for event in stream:
        yield event.to_dict(mode="json", warnings=False)


def raw_blocks(message: Message, source: str) -> list[Any] | None:
    raw = message.get("raw")
    return raw["blocks"] if raw and raw["source"] == source else None


def parse_arguments(text: str) -> Json | str:
    try:
        found = json.loads(text.strip() or "{}")
        json.dumps(found, allow_nan=False, ensure_ascii=False).encode()  # or it cannot be logged
    except (ValueError, RecursionError):
        return text
    return found if isinstance(found, dict) else text


def arguments_object(call: ToolCall) -> Json:
    """Many servers refuse a history in which a call's arguments are not an object."""
    arguments = call["arguments"]
    return {"invalid_json": arguments} if isinstance(arguments, str) else arguments


def result_text(message: Message) -> str:
    """For an API that has no flag for a failed call."""
    return ("Error: " if message.get("is_error") else "") + message["content"]


def assistant(text: str, calls: list[ToolCall]) -> Message:
    message: Message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = calls
    return message
