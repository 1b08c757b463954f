import pytest

from plait import END, START, Graph, InvalidGraph
from tests.support.graphs import State, note


@pytest.mark.parametrize(
    ("to", "edges", "flaw"),
    [
        ([], [], "from 's' has an empty to=: name its nodes"),
        (["j"], [], "starts a strand at 'j': a strand needs a node before its join"),
        (["a"], [("a", END)], "leave through 'a' to END: lead it to the join 'j'"),
        (["a"], [("a", "a")], "starts at 'a' never reaches 'j': add an edge"),
        (["a"], [("a", "s")], "leads back to 's' before its join: loop from 'j'"),
    ],
)
def test_a_malformed_fork_is_refused_with_its_remedy(to, edges, flaw):
    graph = Graph("forked", State)
    graph.edge(START, note(graph, "s"))
    graph.fork("s", to=to, join=note(graph, "j"))
    graph.edge("j", END)
    for source, target in edges:
        graph.edge(note(graph, source), target)
    with pytest.raises(InvalidGraph, match=flaw):
        graph.check()


def test_an_error_edge_cannot_leave_a_strand():
    graph = Graph("forked", State)
    graph.map(START, over=lambda: [1], to=note(graph, "a", on_error=END), join=note(graph, "j"))
    graph.chain("a", "j", END)
    with pytest.raises(InvalidGraph, match="map at START can leave through 'a'"):
        graph.check()


def test_a_fork_cannot_come_round_to_itself_through_an_inner_one():
    """Each new strand has a fresh max_steps, so nothing would stop it."""
    graph = Graph("forked", State)
    graph.edge(START, note(graph, "s"))
    graph.fork("s", to=[note(graph, "a")], join=END)
    graph.fork("a", to=[note(graph, "b")], join=END)
    graph.edge("b", "s")
    with pytest.raises(InvalidGraph, match="leads back to 's'"):
        graph.check()
