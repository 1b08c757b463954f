"""Ways to spoil a valid encoding, and the caps under which it is decoded."""

import signal
import tracemalloc
from contextlib import contextmanager
from functools import reduce

from hypothesis import strategies as st

from plait.protocol.values import pack, unpack

CPU_SECONDS = 5  # of this process's own time, so a loaded machine does not count
MEMORY = 32 << 20
HUGE = 1 << 20_000  # more digits than Python will print

_ABSURD = [-1, 0, 1 << 63, -(1 << 70), 1e300, float("inf"), float("nan"), "", "\0", "x" * 9000]
_VALUES = st.one_of(
    st.sampled_from([*_ABSURD, None, True, b"", [], {}, [[]], {"": {}}, [["append", "notes", 5]]]),
    st.just(HUGE),
    st.just(400).map(lambda depth: reduce(lambda inner, _: [inner], range(depth), [])),
    st.integers(),
    st.text(max_size=5),
)


@st.composite
def mutants(draw, value):
    """`value`, with one part of it, at any depth, replaced or removed."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 7)) == 7:
        return draw(_VALUES)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    if draw(st.integers(0, 7)) == 7:
        del changed[key]
    else:
        changed[key] = draw(mutants(value[key]))
    return changed


@st.composite
def _spliced(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        at, cut = draw(st.integers(0, len(data))), draw(st.sampled_from([1, 0, 4, len(data)]))
        new = draw(st.binary(max_size=5)) * draw(st.sampled_from([1, 1, 1, 300, 20_000]))
        data = data[:at] + new + data[at + cut :]
    return data


def corruptions(valid):
    """Random bytes, damaged bytes and, for msgpack, whole messages that hold the wrong thing."""
    damaged = st.binary(max_size=200) | _spliced(valid)
    try:
        return mutants(unpack(valid)).map(pack) | damaged
    except ValueError:
        return damaged


class Hang(BaseException):
    """Not an Exception, so that no decoder can pass it off as a refusal."""


def _hang(*_):
    raise Hang


@contextmanager
def capped():
    handler = signal.signal(signal.SIGPROF, _hang)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MEMORY
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
