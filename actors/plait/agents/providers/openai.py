"""OpenAI, and servers that speak its API."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from plait.agents.base import Model, Price, Request
from plait.agents.providers import chat, responses
from plait.agents.providers.served import Json, Reader, ServedModel
from plait.core.errors import InvalidSetting
from plait.core.values import brief


class OpenAIModel(ServedModel):
    """Uses Responses with OpenAI, and Chat Completions with any `base_url`, unless `api` says.

    Other keywords are fields of the request. Only OpenAI itself is sent OPENAI_API_KEY.
    """

    _sdk = "openai"
    _home = "https://api.openai.com/v1"

    def __init__(
        self,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        api: Literal["responses", "chat"] | None = None,
        max_tokens: int | None = None,
        price: Price | None = None,
        fallbacks: Sequence[Model | str] = (),
        **settings: Any,
    ) -> None:
        if api not in (None, "responses", "chat"):
            raise InvalidSetting(f'api must be "responses" or "chat"; got {brief(api)}.')
        super().__init__(
            name,
            api_key=api_key,
            base_url=base_url,
            max_tokens=max_tokens,
            price=price,
            fallbacks=fallbacks,
            **settings,
        )
        self.api = api or ("responses" if self._at_home else "chat")

    def _connect(self, sdk: Any, **options: Any) -> Any:
        client = sdk.AsyncOpenAI(**options)
        if not self._at_home:  # the SDK takes these from the environment
            client.organization = client.project = None
        return client

    def _exchange(self, client: Any, request: Request) -> tuple[Any, Json, Reader]:
        source = f"openai-{self.api}:{self.name}@{self._host}"
        if self.api == "responses":
            body = responses.body(request, source)
            return client.responses.create, body, partial(responses.read, source)
        body = chat.body(request, source)
        if self._at_home and "max_tokens" in body:  # most other servers know only the old name
            body["max_completion_tokens"] = body.pop("max_tokens")
        return client.chat.completions.create, body, partial(chat.read, source)
