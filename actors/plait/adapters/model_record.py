"""Recording a framework's model calls as Plait's own are: tokens, cost, and what was sent.

Each request repeats the last one's messages. So it is recorded as a reference to those, by their
digest, and what is new. A digest is used only once the flow has had it back from the log.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

from plait import Context, InvalidGraph
from plait.agents import Message, Price, Usage
from plait.agents.base import priced
from plait.agents.meter import Meter
from plait.agents.replies import storable
from plait.graph.context import add_usage, facts_of

Prices = Price | Mapping[str, Price] | None

_CARRIED: Final = 16  # digests, from one turn of a chat to the next


class _Converted(NamedTuple):
    native: Any
    messages: list[Message]
    digest: str  # of these and all before them


def check_prices(price: object) -> None:
    prices = price.values() if isinstance(price, Mapping) else [price] if price is not None else []
    if not all(isinstance(each, Price) for each in prices):
        raise InvalidGraph("price= takes a plait.agents.Price, or a dict of them by model name.")


class ModelRecord:
    def __init__(self, ctx: Context, prices: Prices, logged: Iterable[str]) -> None:
        self._ctx, self._prices = ctx, prices
        self._logged = dict.fromkeys(logged)
        self._last: list[_Converted] = []  # only so that a message is converted once

    @property
    def latest(self) -> list[str]:
        return list(self._logged)[-_CARRIED:]

    def logged(self, digests: Iterable[str]) -> None:
        """For the flow to call, with what `record` gave, which the step's result has to carry."""
        for digest in digests:
            self._logged[digest] = self._logged.pop(digest, None)

    def meter(self, model: str, sent: Callable[[], object]) -> Meter:
        """For a step's body to enter around a request, in case that is killed."""
        return Meter(self._ctx, sent, partial(priced, self._price_of(model)))

    def record(
        self,
        model: str,
        messages: Sequence[Any],
        convert: Callable[[Any], Iterable[Message]],
        *,
        usage: Usage,
        system: str | None = None,
        tools: Sequence[dict[str, Any]] = (),
        output: dict[str, Any] | None = None,
        settings: dict[str, Any] | None = None,
        cost: float | None = None,
        error: str | None = None,
    ) -> list[str]:
        """For a step's body to call, once for each request, also for one that failed.

        `convert` turns one of the framework's `messages` into Plait's. `cost` is its own figure.
        """
        request: dict[str, Any] = {"model": model, "from_earlier": {}, "digests": {}}
        self._add_messages(request, messages, convert)
        for name, part in {"system": system, "tools": list(tools), "output": output}.items():
            if part and (digest := _digest(name, part)) in self._logged:
                request["from_earlier"][name] = request["digests"][name] = digest
            elif part:
                request[name], request["digests"][name] = part, digest
        if settings:
            request["settings"] = settings
        used: dict[str, Any] = {name: count for name, count in vars(usage).items() if count}
        price = self._price_of(model)
        if price is not None or cost is not None:
            used["cost"] = price.of(usage) if price else cost
        call = {"request": request, "usage": used} | ({"error": error} if error else {})
        self._ctx.record(model=model)
        add_usage(self._ctx, used)
        self._ctx.record(calls=[*facts_of(self._ctx).get("calls", ()), call])
        return list(request["digests"].values())

    def _price_of(self, model: str) -> Price | None:
        return self._prices.get(model) if isinstance(self._prices, Mapping) else self._prices

    def _add_messages(
        self, request: dict[str, Any], messages: Sequence[Any], convert: Callable[[Any], Any]
    ) -> None:
        converted = []
        for earlier, native in zip(self._last, messages, strict=False):
            if earlier.native is not native and earlier.native != native:
                break
            converted.append(earlier)
        for native in messages[len(converted) :]:
            own = [storable(message) for message in convert(native)]
            before = converted[-1].digest if converted else ""
            converted.append(_Converted(native, own, _digest(before, own)))
        self._last, known = converted, len(converted)
        while known and converted[known - 1].digest not in self._logged:
            known -= 1
        if known:
            request["from_earlier"]["messages"] = converted[known - 1].digest
        if converted:
            request["digests"]["messages"] = converted[-1].digest
        request["messages"] = [message for each in converted[known:] for message in each.messages]


def _digest(before: str, value: Any) -> str:
    return hashlib.sha256(json.dumps([before, value], default=str).encode()).hexdigest()[:20]
