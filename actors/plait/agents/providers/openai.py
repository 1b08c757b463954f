"""OpenAI, and servers that speak its API."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from plait.agents.attachments import is_text, type_of
from plait.agents.base import Model, Price, Progress, Request
from plait.agents.messages import Message
from plait.agents.providers import chat, dialects, responses
from plait.agents.providers.failures import rejection
from plait.agents.providers.schemas import in_words
from plait.agents.providers.served import ServedModel, exchange
from plait.protocol.errors import InvalidSetting
from plait.protocol.files import File
from plait.protocol.values import brief


class OpenAIModel(ServedModel):
    """A model of OpenAI, or of a compatible server at `base_url`.

    It uses the Responses API with OpenAI and Chat Completions with any other server, unless you set
    `api`. Further keywords become fields of the request. `OPENAI_API_KEY` is sent only to OpenAI.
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
        self._dialects: set[dialects.Dialect] = set()  # those that this server has asked for

    def takes_file(self, file: File) -> bool:
        types = responses.FILE_TYPES if self.api == "responses" else chat.FILE_TYPES
        return is_text(file) or type_of(file) in types

    def _connect(self, sdk: Any, **options: Any) -> Any:
        client = sdk.AsyncOpenAI(**options)
        if not self._at_home:  # the SDK takes these from the environment
            client.organization = client.project = None
        return client

    async def _converse(self, client: Any, request: Request, progress: Progress) -> Message:
        source = f"openai-{self.api}:{self.name}@{self._host}"
        if request.tools and request.output is not None and not self._at_home:
            # A server that holds the reply to a schema, as vLLM does, leaves no way to call a tool.
            request = replace(request, system=in_words(request.system, request.output), output=None)
        known: Sequence[dialects.Dialect]
        if self.api == "responses":
            create, known = client.responses.create, dialects.RESPONSES
            body, read = responses.body(request, source), responses.read
        else:
            create, known = client.chat.completions.create, dialects.CHAT
            body, read = chat.body(request, source), chat.read
            if self._at_home:  # most other servers know only the old name
                dialects.completion_tokens(body)
        used = set(self._dialects)
        for dialect in known:
            body = dialect.of(body) if dialect in used else body
        while True:
            try:
                reader = partial(read, source, progress=progress)
                message = await exchange(create, request.model, body, reader)
            except Exception as error:
                asked = (d for d in known if d not in used and d.asked_by(rejection(error)))
                if not (needed := next((d for d in asked if d.of(body) != body), None)):
                    raise
                used.add(needed)
                body = needed.of(body)
            else:
                self._dialects |= {each for each in used if each.lasting}
                return message
