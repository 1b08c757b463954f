import pytest

from plait import END, START, Graph, InvalidGraph, Runtime
from tests.support.graphs import State, note, single


def test_every_flaw_is_named_at_once_and_on_first_use():
    graph = Graph("flawed", State)
    for name in ("assess", "island", "stuck", "picky"):
        note(graph, name)
    graph.chain(START, "assess", "stuck")
    graph.edge("assess", "picky")
    graph.edge("picky", "asess", when=bool)
    graph.chain("island", graph.wait("ask", into="aproved"), END)
    with pytest.raises(InvalidGraph) as raised:
        Runtime(graph)
    for flaw in (
        "names 'asess', which is not a node: did you mean 'assess'?",
        "'island' is unreachable",
        "'stuck' is a dead end",
        "'picky' is a dead end when none",
        "use graph.fork",
        "did you mean 'approved'?",
    ):
        assert flaw in str(raised.value)


@pytest.mark.parametrize(
    ("edge", "flaw"),
    [((END, "work"), "leaves END"), (("work", START), "leads to START"), (("work", END), "last")],
)
def test_a_misplaced_edge(edge, flaw):
    graph, _ = single(lambda: None)
    graph.check()
    graph.edge(*edge, when=bool)
    with pytest.raises(InvalidGraph, match=flaw):
        graph.check()


async def later(state):
    return False


def yielding(state):
    yield {}


async def streaming(state):
    yield {}


@pytest.mark.parametrize(
    ("declare", "flaw"),
    [
        (lambda g: g.tool(later, retries=3), "option 'retries'"),
        (lambda g: g.model(later, idempotent=True), "option 'idempotent'"),
        (lambda g: g.tool(later, attempts=0), "1 or more"),
        (lambda g: g.tool(later, timeout="soon"), "not a length of time"),
        (lambda g: g.tool(later, fails_on="Oops"), "exception classes"),
        (lambda g: g.tool(later, idempotent="false"), "True or False"),
        (lambda g: g.tool(lambda: None), "name="),
        (lambda g: g.tool(lambda a, b, c: None, name="x"), "wrong arguments"),
        (lambda g: g.tool(yielding), "generator"),
        (lambda g: g.model(streaming), "generator"),
        (lambda g: g.model(later).reconcile(later), "no effect"),
        (lambda g: [g.tool(later), g.tool(later)], "two nodes"),
        (lambda g: g.wait("ask", on_timeout=END), "no timeout"),
        (lambda g: g.edge(START, ["a", "b"]), "fork"),
        (lambda g: g.edge(START, END, when=True), "must be a function"),
        (lambda g: g.edge(START, END, when=later), "cannot be async"),
        (lambda g: g.branch(START, later, to=[END]), "cannot be async"),
        (lambda g: g.wait("ask", ask=later), "cannot be async"),
    ],
)
def test_a_bad_declaration_is_refused_where_it_is_written(declare, flaw):
    with pytest.raises(InvalidGraph, match=flaw):
        declare(Graph("bad", State))
