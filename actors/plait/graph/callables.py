"""What any Python callable takes, and how to call it with arguments that come by name."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Final, Union, get_args, get_origin, get_type_hints

from plait.graph.context import Context

VARIADIC: Final = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# As it is written, or shown by `repr`, where the type of its `deps` is known only to type checkers.
_CONTEXT: Final = re.compile(
    r"""['"]?((typing\.)?(Optional|Annotated)\[)*(plait\.(graph\.context\.)?)?Context"""
    r"""([\[\],].*| \| None)?['"]?"""
)


def layers(function: Any) -> list[Any]:
    """The callable, and all that it hands its call on to, from the outside in."""
    if isinstance(function, functools.partial):
        return [function, *layers(function.func)]
    if inspect.isclass(function):
        return [function]
    if hasattr(function, "__wrapped__"):
        return [function, *layers(function.__wrapped__)]
    return [function] if inspect.isroutine(function) else [function, *layers(function.__call__)]


def bound_names(function: Any) -> set[str]:
    """What a partial has settled. It may be a key or an account, so nobody else may set it."""
    partials = (each for each in layers(function) if isinstance(each, functools.partial))
    return {name for each in partials for name in each.keywords}


def parameters(function: Any) -> list[Parameter]:
    """Those that a caller may fill. An annotation stays text if it cannot be evaluated."""
    bound, names = bound_names(function), _namespace(layers(function)[-1])
    return [
        each.replace(annotation=_evaluated(each.annotation, names))
        for each in _declared(function)
        if each.name not in bound
    ]


def is_context(parameter: Parameter) -> bool:
    return parameter.name == "ctx" or _names_context(parameter.annotation)


def context_parameter(function: Any) -> str | None:
    """The name of a node's parameter that is annotated as the context."""
    try:
        found = (each for each in parameters(function) if _names_context(each.annotation))
        # A state may be of the user's own class `Context`, in an annotation that stays text.
        return next((each.name for each in found if each.name != "state"), None)
    except (TypeError, ValueError):  # it has no signature
        return None


def call_with(function: Callable[..., Any], arguments: Mapping[str, Any], ctx: object) -> Any:
    """Give a function those of the arguments that it names. One that was left out is None."""
    return call_taking(parameters(function), function, arguments, ctx)


def call_taking(
    taken: list[Parameter], function: Callable[..., Any], arguments: Mapping[str, Any], ctx: object
) -> Any:
    """The same, for a caller that has read the function's `parameters` already."""
    everything = any(each.kind == each.VAR_KEYWORD for each in taken)
    by_place, by_name = [], dict(arguments) if everything else {}
    for each in taken:
        if each.kind in VARIADIC:
            continue
        default = None if each.default is each.empty else each.default
        value = ctx if is_context(each) else arguments.get(each.name, default)
        if each.kind == each.POSITIONAL_ONLY:
            by_name.pop(each.name, None)
            by_place.append(value)
        elif is_context(each) or each.name in arguments or each.default is each.empty:
            by_name[each.name] = value
    return function(*by_place, **by_name)


def _declared(function: Any) -> list[Parameter]:
    if isinstance(function, functools.partial):  # anew, since `update_wrapper` hides what it binds
        function = functools.partial(function.func, *function.args, **function.keywords)
    inner = inspect.signature(function).parameters
    if not (inspect.isfunction(function) and hasattr(function, "__wrapped__")):
        return list(inner.values())
    if hasattr(function, "dispatch") and inner:  # `singledispatch` looks at its first, by place
        first, *rest = inner.values()
        return [first.replace(kind=first.POSITIONAL_ONLY), *rest]
    own = inspect.signature(function, follow_wrapped=False).parameters
    kinds = {each.kind for each in own.values()}
    if kinds == {Parameter.VAR_POSITIONAL}:
        by_place = (each for each in inner.values() if each.kind <= each.POSITIONAL_OR_KEYWORD)
        return [each.replace(kind=each.POSITIONAL_ONLY) for each in by_place]
    # A decorator with other parameters than its function's supplies the rest itself.
    passes_on = kinds.intersection(VARIADIC) or own.keys() >= inner.keys()
    return list((inner if passes_on else own).values())


def _namespace(target: Any) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for base in reversed(target.__mro__) if inspect.isclass(target) else ():
        names |= getattr(sys.modules.get(base.__module__), "__dict__", {})
    generics = {each.__name__: each for each in getattr(target, "__type_params__", ())}
    return {**names, **getattr(target, "__globals__", {}), **generics}


def _evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    """One at a time: a name imported only for type checkers must not spoil the others."""
    if annotation is Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return get_type_hints(holder, names, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return annotation if isinstance(annotation, str) else repr(annotation)


def _names_context(hint: Any) -> bool:
    if isinstance(hint, str):
        return bool(_CONTEXT.fullmatch(hint))
    if hasattr(hint, "__value__"):  # an alias, from a `type` statement
        return _names_context(hint.__value__)
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(_names_context(each) for each in get_args(hint) if not isinstance(each, str))
    return (get_origin(hint) or hint) is Context
