"""`Model`: what every provider has in common. Plait owns the retries, and records each call."""

import asyncio
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, Generic, Protocol, TypeVar, overload

from pydantic import TypeAdapter, ValidationError

from plait.agents.attachments import contents_of, showable, without_returned_files
from plait.agents.messages import Message, ToolCall, as_messages
from plait.agents.meter import Meter
from plait.agents.replies import json_text, storable, valid_text
from plait.graph.context import Context, add_usage, facts_of, state_of
from plait.graph.outcomes import Fail, Retry, describe_error
from plait.graph.plain import plain_data
from plait.graph.relays import Callee
from plait.graph.state.stand_ins import for_pydantic
from plait.protocol.errors import InvalidSetting, InvalidValue
from plait.protocol.files import File
from plait.protocol.model_requests import describe_request
from plait.protocol.values import brief

T = TypeVar("T")

# Any model may name its fallbacks by provider. `providers` builds on this file, and fills this in.
PROVIDERS: dict[str, Callable[..., "Model"]] = {}
_SPELLING = re.compile(r"(anthropic|openai|ollama):([^\s@]\S*?)(?:@(\w+://\S*))?")
_OLLAMA = "http://localhost:11434/v1"


class Offered(Protocol):
    """A tool, as far as a model is told of it."""

    @property
    def spec(self) -> dict[str, Any]:
        """Its `name`, its `description`, and the JSON Schema of its `parameters`."""


@dataclass(frozen=True)
class Request:
    """Everything that a model is shown in one call."""

    model: str
    messages: list[Message]
    system: str | None = None
    tools: list[dict[str, Any]] = field(default_factory=list)
    output: dict[str, Any] | None = None  # the JSON Schema that the answer must fit
    settings: dict[str, Any] = field(default_factory=dict)
    # The bytes of the messages' files, by id. They are not recorded with the call.
    contents: Mapping[str, bytes] | None = field(default=None, repr=False, compare=False)


@dataclass
class Usage:
    """The tokens that a call used. `input_tokens` does not include the cached ones."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True)
class Price:
    """The price of a million tokens, in any currency. Cached tokens default to the input price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        cached = [each for each in (self.cache_read, self.cache_write) if each is not None]
        for rate in (self.input, self.output, *cached):
            if not isinstance(rate, int | float) or not 0 <= rate < math.inf:
                raise InvalidSetting(f"A price must be a number, 0 or more; got {brief(rate)}.")

    def of(self, usage: Usage) -> float:
        """Return what this usage costs."""
        cached = (self.cache_read, self.cache_write)
        rates = (
            self.input,
            self.output,
            *(self.input if each is None else each for each in cached),
        )
        return sum(n * rate for n, rate in zip(vars(usage).values(), rates, strict=True)) / 1e6


def priced(price: Price | None, counts: Mapping[str, Any]) -> dict[str, float]:
    """The fields of a `Usage` as they are recorded."""
    used = {name: count for name, count in counts.items() if count}
    return used if price is None else used | {"cost": price.of(Usage(**used))}


@dataclass
class Progress:
    """How a model reports on a call that is under way. Its usage is logged even if it fails."""

    text: Callable[[str], None]  # call it with each piece of streamed text
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Reply(Generic[T]):
    """What `await model(ctx, prompt)` returns."""

    message: Message
    usage: Usage
    model: str
    output: T

    @property
    def text(self) -> str:
        """The text of the reply."""
        return self.message["content"]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls that the model asked for."""
        return self.message.get("tool_calls", [])


class Model(Callee, ABC):
    """The base class of models. To add a provider, subclass it and write `complete`.

    `price` lets Plait count costs, and `fallbacks` are the models to ask if this one fails.
    """

    def __init__(
        self,
        name: str,
        *,
        price: Price | None = None,
        fallbacks: Sequence["Model | str"] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InvalidSetting(f"A model needs a name; got {brief(name)}.")
        if not isinstance(price, Price | None):
            raise InvalidSetting("Give a price as Price(input=..., output=...).")
        listed = [fallbacks] if isinstance(fallbacks, str | Model) else fallbacks
        models = [model_for(each) for each in listed]
        self.name, self.price = name, price
        self.fallbacks: list[Model] = [m for each in models for m in (each, *each.fallbacks)]
        self.settings: dict[str, Any] = plain_data(dict(settings or {}), "a model's setting")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def takes_file(self, file: File) -> bool:
        """Whether `complete` can show the model this file, from `request.contents`."""
        return False

    @abstractmethod
    async def complete(self, request: Request, progress: Progress) -> Message:
        """Send one request, and return the whole reply. Never return one that was cut short.

        Raise `Retry` if another try may succeed, and `Fail` if it cannot.
        """

    @overload
    async def __call__(
        self,
        ctx: Context,
        prompt: str | Iterable[Message | str],
        *,
        system: str | None = None,
        tools: Iterable[Offered] = (),
        output: None = None,
    ) -> Reply[None]: ...
    @overload
    async def __call__(
        self,
        ctx: Context,
        prompt: str | Iterable[Message | str],
        *,
        system: str | None = None,
        tools: Iterable[Offered] = (),
        output: type[T],
    ) -> Reply[T]: ...
    async def __call__(
        self,
        ctx: Context,
        prompt: str | Iterable[Message | str],
        *,
        system: str | None = None,
        tools: Iterable[Offered] = (),
        output: Any = None,
    ) -> Reply[Any]:
        """Ask the model from inside a step. If it fails, each fallback is asked in turn.

        With `output`, the answer is parsed into that type, and is in the reply's `output`.
        """
        if not isinstance(ctx, Context):
            raise InvalidValue("A model takes the step's context first: await model(ctx, prompt).")
        adapter = None if output is None else _adapter(output)
        schema = adapter and adapter.json_schema()
        specs = [tool.spec for tool in tools]
        request = Request(self.name, as_messages(prompt), system, specs, schema)
        errors: list[Exception] = []
        for model in (self, *self.fallbacks):
            try:
                own = replace(request, model=model.name, settings=model.settings)
                return await model._try(ctx, own, adapter)  # noqa: SLF001
            except Exception as error:
                errors.append(error)
        # While any of them may yet answer, the step is worth another attempt.
        raise next((error for error in errors if not isinstance(error, Fail)), errors[0])

    async def _try(self, ctx: Context, request: Request, adapter: Any) -> Reply[Any]:
        call: dict[str, Any] = {"request": describe_request(vars(request), state_of(ctx))}
        number = len(facts_of(ctx).get("calls", ())) + 1
        progress, killed = Progress(lambda text: ctx.emit(valid_text(text))), False
        shown = [request.system, request.messages, request.tools, request.output]
        meter = Meter(ctx, lambda: shown, partial(priced, self.price), lambda: vars(progress.usage))
        if number > 1:
            ctx.emit({"call": number})  # so that a follower can tell where one reply ends
        try:
            with meter:
                message = storable(await self._complete_with_files(ctx, request, progress))
            output = None
            if adapter is not None and not message.get("tool_calls"):
                output = _parse(adapter, message["content"])
            return Reply(message, progress.usage, self.name, output)
        except Exception as error:
            call["error"] = describe_error(error)
            raise
        except asyncio.CancelledError:
            call["error"], killed = "the call was interrupted", True
            raise
        finally:
            call["usage"] = priced(self.price, vars(progress.usage))
            ctx.record(model=self.name)
            if not killed:  # or else the meter has counted it
                add_usage(ctx, call["usage"])
            ctx.record(calls=[*facts_of(ctx).get("calls", ()), call])

    async def _complete_with_files(
        self, ctx: Context, request: Request, progress: Progress
    ) -> Message:
        if not any("files" in message for message in request.messages):
            return await self.complete(request, progress)
        messages = showable(request.messages, self.name, self.takes_file)
        request = replace(request, messages=messages, contents=await contents_of(messages, ctx))
        try:
            return await self.complete(request, progress)
        except Fail as refusal:
            if not (fewer := without_returned_files(messages, refusal)):
                raise
        return await self.complete(replace(request, messages=fewer), progress)


@lru_cache(maxsize=256)
def _adapter(output: Any) -> TypeAdapter[Any]:
    return TypeAdapter(for_pydantic(output))


def parse_output(output: Any, text: str) -> Any:
    return _parse(_adapter(output), text)


def _parse(adapter: TypeAdapter[T], text: str) -> T:
    try:
        return adapter.validate_json(json_text(text))
    except ValidationError as error:
        raise Retry(f"the reply does not fit the output type: {problems(error)}") from None


def problems(error: ValidationError) -> str:
    found = error.errors(include_url=False, include_input=False)[:10]
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'it'}: {each['msg']}" for each in found)


def model_for(model: Model | str, /, **options: Any) -> Model:
    """The model that a string such as "anthropic:NAME" names. `options` go to its class."""
    if isinstance(model, Model) and not options:
        return model
    if hasattr(model, "bind_tools"):
        raise InvalidSetting("Wrap a LangChain chat model: LangChainModel(it).")
    if not isinstance(model, str) or not (found := _SPELLING.fullmatch(model)):
        # What was given is not echoed: it may be a key, or a URL with a password.
        raise InvalidSetting(
            'Name a model as "anthropic:NAME", "openai:NAME", "ollama:NAME" or, for a compatible '
            'server, "openai:NAME@http://host/v1". Or give a Model, without options.'
        )
    provider, name, url = found.groups()
    if url:
        if (options.get("base_url") or url) != url:
            raise InvalidSetting("The URL after the model's @ and base_url= differ. Give only one.")
        options["base_url"] = url
    elif provider == "ollama":
        options.setdefault("base_url", _OLLAMA)
    return PROVIDERS[provider](name, **options)
