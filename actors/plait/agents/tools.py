"""Tools that a model may call. Each becomes a node of the agent's graph."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypedDict, Unpack, overload

from pydantic import ValidationError

from plait.agents.base import problems
from plait.agents.schemas import check_arguments, storable
from plait.agents.signatures import Signature, name_of
from plait.graph.callables import VARIADIC, is_context, layers, parameters
from plait.graph.functions import is_async, is_generator
from plait.graph.nodes import duration, heartbeat_of
from plait.graph.relays import call_as_callee
from plait.graph.retriever import Retriever
from plait.protocol.durations import Duration
from plait.protocol.errors import InvalidGraph, InvalidValue

Arguments = dict[str, Any]
Roles = str | Sequence[str] | Callable[..., str | Sequence[str]]


@dataclass(frozen=True)
class Approval:
    """Says who must approve a tool's call before it is made, and what happens if nobody does."""

    when: Callable[..., object] | None = None  # it takes any of the tool's arguments, by name
    allow: Roles | None = None  # a function takes any of the arguments too, or else the state
    escalate_after: Duration | None = None
    escalate_to: Roles | None = None
    expire_after: Duration | None = None  # counted from the first question

    def __post_init__(self) -> None:
        for roles in (self.allow, self.escalate_to):
            if roles is None or callable(roles):
                continue
            if not roles:
                raise InvalidGraph("An Approval's roles are empty. Name a role, or leave them out.")
            if not isinstance(roles, Collection) or not all(isinstance(r, str) for r in roles):
                raise InvalidGraph(
                    "An Approval's roles are a name, a list of names, or a function that gives "
                    f"them; got {roles!r:.40}."
                )
        if (self.escalate_after is None) != (self.escalate_to is None):
            raise InvalidGraph("An Approval needs escalate_after and escalate_to together.")
        if (second := timeouts_of(self)[1]) is not None and second <= 0:
            raise InvalidGraph("An Approval's expire_after must be later than its escalate_after.")


def timeouts_of(approval: Approval) -> tuple[float | None, float | None]:
    """Of the first question, and of the escalated one."""
    escalate, expire = (
        None if each is None else duration(each, "an Approval", "a time")
        for each in (approval.escalate_after, approval.expire_after)
    )
    if escalate is None:
        return expire, None
    return escalate, None if expire is None else expire - escalate


class ToolPolicy(TypedDict, total=False):
    """How a tool is run. It is ours to say, wherever the tool comes from."""

    read_only: bool
    idempotent: bool
    reconcile: Callable[..., Any]
    grace: Duration
    pool: str
    timeout: Duration
    heartbeat: Duration
    attempts: int
    backoff: Duration
    fails_on: Sequence[type[BaseException]]
    approval: Approval | Callable[..., object] | bool
    when_failed: Literal["tell_model", "fail_run"]


def check_policy(policy: ToolPolicy, owner: str) -> None:
    if unknown := sorted(policy.keys() - ToolPolicy.__optional_keys__):
        known = ", ".join(sorted(ToolPolicy.__optional_keys__))
        raise InvalidGraph(f"{owner} has no option {unknown[0]!r}. Use: {known}.")
    if policy.get("when_failed", "fail_run") not in ("tell_model", "fail_run"):
        raise InvalidGraph(f"{owner} takes 'tell_model' or 'fail_run' as when_failed.")


def approval_of(policy: ToolPolicy) -> Approval | None:
    given = policy.get("approval")
    if isinstance(given, Approval) or not given:
        return given or None
    return Approval() if given is True else Approval(when=given)


@dataclass(eq=False)
class Tool:
    """A function that an agent's model may call. `@tool` makes one."""

    name: str
    description: str
    parameters: dict[str, Any]
    function: Callable[..., Any]
    policy: ToolPolicy = field(default_factory=ToolPolicy)
    parser: Callable[[Arguments], Arguments] | None = None  # default: check against `parameters`
    retriever: Retriever | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InvalidGraph(
                f"A model cannot call a tool named {self.name!r:.80}. "
                "Use up to 64 letters, digits, _ and -, with name=."
            )
        self.description, self.parameters = storable(self.description), storable(self.parameters)
        check_policy(self.policy, f"The tool {self.name!r}")
        if (heartbeat := self.policy.get("heartbeat")) is not None:
            heartbeat_of(heartbeat, self.name, any(map(is_context, parameters(self.function))))
        conditions = {"approval": self.approval and self.approval.when}
        for option, function in (conditions | {"reconcile": self.policy.get("reconcile")}).items():
            if function:
                self._check_takes_arguments(function, option)
        for roles in (self.approval.allow, self.approval.escalate_to) if self.approval else ():
            if callable(roles):
                self._check_gives_roles(roles)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function directly, as in a unit test. Nothing is logged."""
        return call_as_callee(self.function, *args, **kwargs)

    @property
    def spec(self) -> dict[str, Any]:
        """What the model is shown: the name, the description and the parameters' JSON Schema."""
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    @property
    def approval(self) -> Approval | None:
        return approval_of(self.policy)

    def reconcile(self, function: Any = None, /, *, grace: Duration = 30) -> Any:
        """Declare the function that finds out whether a call acted, when that is in doubt.

        It may take `ctx` and any of the tool's arguments. It returns the tool's result, `NOT_DONE`,
        or None if it cannot tell. `NOT_DONE` is believed only once `grace` has passed.
        """
        if function is None:
            return functools.partial(self.reconcile, grace=grace)
        self._check_takes_arguments(function, "reconcile")
        self.policy = {**self.policy, "reconcile": function, "grace": grace}
        return function

    def using(self, **policy: Unpack[ToolPolicy]) -> Self:
        """Return a copy of this tool with some options changed."""
        return replace(self, policy={**self.policy, **policy})

    def parse(self, arguments: Arguments | str) -> Arguments:
        """Raises `InvalidValue`, in words for the model."""
        if isinstance(arguments, str):
            raise InvalidValue(f"the arguments are not a JSON object: {arguments[:200]}")
        if self.parser is None:
            check_arguments(self.parameters, arguments)
            return arguments
        try:
            return self.parser(arguments)
        except ValidationError as error:
            raise InvalidValue(problems(error)) from None

    def _check_takes_arguments(self, function: Callable[..., Any], option: str) -> None:
        if not callable(function):
            raise InvalidGraph(
                f"{option} of {self.name!r} needs a function of its arguments; "
                f"got {function!r:.40}."
            )
        if option == "approval" and is_async(function):
            raise InvalidGraph(f"The approval condition of {self.name!r} cannot be async.")
        known = {*argument_names(self), "ctx"}
        for each in parameters(function):
            needed = each.default is each.empty and each.kind != each.VAR_KEYWORD
            if needed and each.name not in known and not is_context(each):
                raise InvalidGraph(
                    f"The {option} function of {self.name!r} takes {each.name!r}, which the tool "
                    f"does not. It may take: {', '.join(sorted(known))}."
                )

    def _check_gives_roles(self, function: Callable[..., Any]) -> None:
        what, taken = f"The function that gives the roles for {self.name!r}", parameters(function)
        if is_async(function) or is_generator(function) or any(map(is_context, taken)):
            raise InvalidGraph(f"{what} must be a plain function that returns them, without ctx.")
        if not takes_state(function, self):
            self._check_takes_arguments(function, "roles")


def argument_names(tool: Tool) -> set[str]:
    """As `parse` gives them: a parameter with an alias has another name in the schema."""
    if isinstance(tool.parser, Signature):
        return set(tool.parser.names)
    return set(tool.parameters.get("properties") or ())


def takes_state(function: Callable[..., Any], tool: Tool) -> bool:
    """Whether it needs one value, which is not an argument of the tool."""
    needed = [p for p in parameters(function) if p.default is p.empty and p.kind not in VARIADIC]
    by_place = len(needed) == 1 and needed[0].kind != needed[0].KEYWORD_ONLY
    return by_place and needed[0].name not in argument_names(tool)


@overload
def tool(
    function: Callable[..., Any], /, *, name: str = ..., **policy: Unpack[ToolPolicy]
) -> Tool: ...
@overload
def tool(
    *, name: str = ..., **policy: Unpack[ToolPolicy]
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Any = None, /, *, name: str | None = None, **policy: Unpack[ToolPolicy]) -> Any:
    """Make a tool of a function. Its schema comes from the signature and the docstring."""
    if function is None:
        return functools.partial(tool, name=name, **policy)
    if not callable(function):
        raise InvalidGraph(f"tool takes a function; got {function!r:.40}. A name goes in name=.")
    if isinstance(function, Tool):
        raise InvalidGraph(
            f"{function.name!r} is a tool already. Change its options with .using()."
        )
    name = name or name_of(function)
    if any(map(_makes_context_manager, layers(function))):
        raise InvalidGraph(
            f"The tool {name!r} is a context manager, so calling it would run nothing. "
            "Make the tool of a function that enters it."
        )
    signature = Signature(name, function)
    return Tool(name, signature.description, signature.schema, function, policy, signature)


def _makes_context_manager(function: Any) -> bool:
    module = getattr(function, "__globals__", {}).get("__name__")
    return module == "contextlib" and is_generator(getattr(function, "__wrapped__", None))


def search_tool(
    retriever: Retriever,
    *,
    name: str = "search",
    description: str = "Search the documents. Returns passages with their sources.",
    **policy: Unpack[ToolPolicy],
) -> Tool:
    """Make a tool with which the model can search a retriever. Each call is a retrieve step."""

    def search(query: str) -> Any:
        return retriever.retrieve(query)

    made = tool(search, name=name, **policy).using(read_only=True)
    return replace(made, description=description, retriever=retriever)
