"""The frameworks that can be adopted, and the versions of each that the tests cover."""

import importlib
import re
from importlib.metadata import version
from typing import Final, NamedTuple

from plait import InvalidGraph, InvalidSetting
from plait.adapters.adapter import Adapter


class Framework(NamedTuple):
    package: str  # its top-level module
    base: str  # the class of its agents
    distribution: str
    adapter: str  # a package of `plait.adapters`
    oldest: tuple[int, ...]
    too_new: tuple[int, ...]


FRAMEWORKS: Final = (
    Framework("langgraph", "Pregel", "langgraph", "langgraph", (1, 3, 6), (1, 4)),
    Framework("pydantic_ai", "AbstractAgent", "pydantic-ai-slim", "pydantic_ai", (2, 82), (2, 85)),
    Framework("agents", "Agent", "openai-agents", "openai_agents", (0, 28), (0, 31)),
)


def framework_of(agent: object) -> Framework | None:
    """By the names of its classes, so that asking imports nothing."""
    classes = _classes(agent)
    return next((each for each in FRAMEWORKS if (each.package, each.base) in classes), None)


def adapter_for(agent: object) -> Adapter:
    if (framework := framework_of(agent)) is None:
        if ("langgraph", "StateGraph") in _classes(agent):
            raise InvalidGraph("This StateGraph is not compiled. Write adopt(builder.compile()).")
        raise InvalidGraph(
            "adopt takes a compiled LangGraph graph, a Pydantic AI Agent or an OpenAI Agents SDK "
            f"Agent; got a {type(agent).__name__}."
        )
    _check_version(framework)
    adapter: Adapter = importlib.import_module(f"plait.adapters.{framework.adapter}").adapt(agent)
    return adapter


def _classes(agent: object) -> set[tuple[str, str]]:
    return {(each.__module__.partition(".")[0], each.__name__) for each in type(agent).__mro__}


def _check_version(framework: Framework) -> None:
    found = version(framework.distribution)
    numbers = tuple(map(int, re.findall(r"\d+", found)[:3]))
    if not framework.oldest <= numbers < framework.too_new:
        oldest, too_new = (".".join(map(str, each)) for each in framework[-2:])
        raise InvalidSetting(
            f"{framework.distribution} {found} is outside the versions that Plait's adapter is "
            "made for, and another might repeat a tool. Run: pip install "
            f"'{framework.distribution}>={oldest},<{too_new}'"
        )
