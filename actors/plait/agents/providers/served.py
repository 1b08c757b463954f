"""What models behind an HTTP API share: keys, connections, and errors without secrets."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, ClassVar, TypeVar
from urllib.parse import parse_qsl, quote_plus, urlsplit

from plait.agents.base import Model, Price, Progress, Request
from plait.agents.messages import Message
from plait.agents.providers.connections import shared_pool
from plait.agents.providers.failures import check_answered, classify
from plait.agents.providers.schemas import is_wrapped, unwrapped
from plait.agents.providers.wire import Events, Json, sendable
from plait.extras import require
from plait.graph.outcomes import Fail, Retry
from plait.protocol.errors import InvalidSetting
from plait.protocol.values import brief, clean_text

T = TypeVar("T")
_RESERVED = frozenset({"model", "messages", "input", "system", "instructions", "tools", "stream"})
_CONNECT = 5  # seconds; after that, only the step's timeout ends a call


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
        # Headers and queries may hold secrets, so they stay out of the recorded settings.
        query = _mapping(settings, "extra_query")
        self._headers: dict[str, str] = _mapping(settings, "extra_headers")
        settings |= _mapping(settings, "extra_body")
        # A falsy value is the SDKs' `Omit`, which takes a header away.
        if any(value and not isinstance(value, str) for value in self._headers.values()):
            raise InvalidSetting("The values of extra_headers must be text.")
        if not isinstance(api_key, str | None):
            raise InvalidSetting(f"api_key must be text; got a {type(api_key).__name__}.")
        if taken := sorted(_RESERVED & settings.keys()):
            raise InvalidSetting(f"{taken[0]} is not a setting: Plait sets it for each call.")
        if "timeout" in settings or "max_retries" in settings:
            raise InvalidSetting("Set timeouts and retries on the model's step, not on the model.")
        super().__init__(name, price=price, fallbacks=fallbacks, settings=settings)
        self._api_key = api_key
        usual = os.environ.get(f"{self._sdk.upper()}_BASE_URL") or self._home
        self._host = _host(base_url or usual)
        self._url, _, written = (base_url or usual).partition("?")
        self._query = dict(parse_qsl(written, keep_blank_values=True)) | query
        self._at_home = self._url.removesuffix("/") == self._home
        self._chosen_in_code = bool(base_url) and not self._at_home

    @abstractmethod
    def _connect(self, sdk: Any, **options: Any) -> Any: ...

    @abstractmethod
    async def _converse(self, client: Any, request: Request, progress: Progress) -> Message:
        """The requests that it takes to get one whole reply."""

    async def complete(self, request: Request, progress: Progress) -> Message:
        key = self._key()
        try:
            pool = await shared_pool(self._sdk)
        except InvalidSetting as missing:
            raise Fail(str(missing)) from None
        client, sent = await asyncio.to_thread(self._client, key, pool), sendable(request)
        try:
            message = await self._converse(client, sent, progress)
            check_answered(message)
        except Exception as error:
            failure = self._failure(error, key)
        else:
            if request.output is not None and is_wrapped(request.output):
                message["content"] = unwrapped(message["content"])
            return message
        raise failure  # out here, so that it does not hold on to the SDK's error, and so the key

    def _key(self) -> str:
        variable = f"{self._sdk.upper()}_API_KEY"
        key = (self._api_key or (os.environ.get(variable, "") if self._at_home else "")).strip()
        if self._at_home and not key:
            raise Fail(f"{self.name} needs a key. Set {variable}, or pass api_key=.")
        if not (key.isascii() and key.isprintable()):
            raise Fail(f"The key for {self.name} has characters that no key has. Copy it again.")
        return key

    def _client(self, key: str, pool: Any = None) -> Any:
        sdk, headers = require(self._sdk, self._sdk), self._headers
        if key and "api-version" in self._query:  # Azure
            headers = {"api-key": key} | headers
        client = self._connect(
            sdk,
            api_key=key or "none",  # given no key at all, an SDK would look for the user's own
            base_url=self._url,
            default_headers=headers,
            default_query=self._query,
            max_retries=0,
            timeout=sdk.Timeout(None, connect=_CONNECT),
            http_client=pool,
        )
        if self._chosen_in_code:  # the SDKs add *_CUSTOM_HEADERS, and have no option not to
            client._custom_headers = headers  # noqa: SLF001
        return client

    def _failure(self, error: Exception, key: str) -> Exception:
        remedy = f"Check {self._sdk.upper()}_API_KEY or api_key=, and what that key may use."
        found = classify(error, remedy if self._at_home else "Pass this server's key as api_key=.")
        text = str(found)
        ambient = os.environ.get(f"{self._sdk.upper()}_CUSTOM_HEADERS", "").splitlines()
        values = [*self._headers.values(), *(line.partition(":")[2] for line in ambient)]
        headers = [part for value in values if value for part in value.split()[-1:]]
        query = [str(value) for name, value in self._query.items() if name != "api-version"]
        for secret in (
            key,
            urlsplit(self._url).password,
            *headers,
            *query,
            *map(quote_plus, query),
        ):
            if secret and len(secret) > 3:  # a shorter one is a placeholder
                text = text.replace(secret, "***")
        text = f"{self.name} at {self._host}: {clean_text(text, 1500)}"
        return Retry(text, after=found.after) if isinstance(found, Retry) else Fail(text)


def _mapping(settings: Json, name: str) -> Json:
    try:
        return dict(settings.pop(name, None) or {})
    except (TypeError, ValueError):
        raise InvalidSetting(f"{name} must map names to values.") from None


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    except (ValueError, AttributeError):
        pass
    raise InvalidSetting("A model's base_url must look like http://localhost:8000/v1.")


async def exchange(
    create: Any, model: str, body: Json, read: Callable[[Events], Awaitable[T]]
) -> T:
    """One request, with the SDK's method `create`."""
    needed = {name: body[name] for name in ("messages", "input", "max_tokens") if name in body}
    # As `extra_body`, settings reach servers that know more of them than the SDK does.
    rest = {name: value for name, value in body.items() if name not in needed}
    stream = await create(model=model, stream=True, extra_body=rest, **needed)
    async with stream, aclosing(_plain(stream)) as events:
        return await read(events)


async def _plain(stream: Any) -> Any:
    async for event in stream:
        yield event.to_dict(warnings=False)
