"""How runs, steps, keys and queues are named."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from functools import lru_cache
from typing import Final
from urllib.parse import quote

from plait.protocol.errors import InvalidValue

START: Final = "__start__"
"""Where a run begins. An edge from it leads to the first node."""
END: Final = "__end__"
"""Where a run finishes. An edge to it completes the run."""
ROOT: Final = ""  # the strand that a run starts with
DEFAULT_POOL: Final = "default"
UNDO: Final = "-undo"  # a step's id plus this is the id of the step that undoes it
NOTICE: Final = "notice-"  # this plus the number of a notice is the id of its `on_wait` step
SEPARATOR: Final = "::"
CALL: Final = "~"  # stands between a flow's step and the key of one of its calls
MAX_NAME: Final = 200
MAX_LABELS: Final = 32
_DIGITS: Final = "0123456789abcdefghjkmnpqrstvwxyz"


def check_name(name: object, what: str) -> str:
    """Names go into indexes, terminals and commands to type, so they are one short line."""
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise InvalidValue(
            f"{what} must be text of 1 to {MAX_NAME} printable characters, not {name!r:.60}."
        )
    return name


def check_run_id(run: object) -> str:
    name = check_name(run, "A run's id")
    if SEPARATOR in name or name.endswith(":"):
        raise InvalidValue(
            f"The id {name!r} contains '{SEPARATOR}' or ends in ':', which marks child runs. "
            "Choose another separator."
        )
    return name


def check_tenant(tenant: object) -> str | None:
    return None if tenant is None else check_name(tenant, "A tenant")


def check_key(key: object) -> str:
    """A wait's key is text. An id that is a number or a UUID stands for its text."""
    return check_name(str(key) if type(key) is int or isinstance(key, uuid.UUID) else key, "A key")


def check_labels(labels: object) -> dict[str, str]:
    if not labels:
        return {}
    if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
        raise InvalidValue(f"labels must be a dict of at most {MAX_LABELS} names and values.")
    values = {name: str(value) if type(value) is int else value for name, value in labels.items()}
    return {
        check_name(name, "A label's name"): check_name(value, f"The label {name!r:.40}")
        for name, value in values.items()
    }


def new_run_id(time: float, random: bytes) -> str:
    """Short, since each event holds it, and in order of time, so that indexes grow at one end."""
    number = int(time * 1000) << 65 | int.from_bytes(random) % (1 << 65)
    return "".join(_DIGITS[number >> shift & 31] for shift in range(105, -1, -5))


def step_ref(run: str, step: str) -> str:
    """A step's name across the log. It is also the id of the child run that the step starts."""
    return f"{run}{SEPARATOR}{step}"


def split_ref(ref: str) -> tuple[str, str]:
    """The run and the step. For a run that has no parent, the first is empty."""
    run, _, step = ref.rpartition(SEPARATOR)
    return run, step


def root_of(run: str) -> str:
    return run.partition(SEPARATOR)[0]


def ancestors(run: str) -> list[str]:
    """Its parent first."""
    found = []
    while run := split_ref(run)[0]:
        found.append(run)
    return found


def nested_id(outer: str, number: int) -> str:
    """Steps count up within a strand, and strands within a fork, so timing changes no id."""
    return f"{outer}.{number}" if outer else str(number)


def outer_id(inner: str) -> str:
    return inner.rpartition(".")[0]


def call_id(flow: str, key: str) -> str:
    return f"{flow}{CALL}{key}"


def flow_of(step: str) -> str:
    """The step of the flow that made this call, or the call that this undoes. Otherwise empty."""
    return step.rpartition(CALL)[0]


def step_key(nonce: str, step: str) -> str:
    digest = hashlib.sha256(f"{nonce}:{step}".encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4))


def derived_nonce(origin: str, name: str) -> str:
    """For a child or a tick, which has to get the same keys if a restore makes it start again."""
    return short_digest("nonce", origin, name)


def short_digest(*parts: str) -> str:
    text = "\0".join(parts).encode(errors="backslashreplace")
    return hashlib.sha256(text).hexdigest()[:24]


@lru_cache(maxsize=1024)
def queue_name(graph: str, version: str, role: str, pool: str = DEFAULT_POOL) -> str:
    parts = [graph, version, role] if pool == DEFAULT_POOL else [graph, version, role, pool]
    return ".".join(_queue_part(part) for part in parts)


def role_of(queue: str) -> str:
    return queue.split(".", 2)[-1].partition(".")[0]


def _queue_part(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text
    return quote(text, safe="").replace(".", "%2E")


def safe_namespace(namespace: str) -> str:
    """The form of a namespace that goes into table and queue names."""
    if re.fullmatch(r"[a-z0-9_]{1,32}", namespace):
        return namespace
    return re.sub(r"[^a-z0-9]+", "_", namespace.lower())[:20] + "_" + short_digest(namespace)[:12]
