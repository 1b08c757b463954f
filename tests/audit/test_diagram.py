from itertools import combinations
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from plait import END, START
from plait.audit.diagrams.svg import svg

NAMES = ["a", "<b>&", "a much longer name than most have", "d", "e"]
EDGES = st.tuples(st.sampled_from([START, *NAMES]), st.sampled_from([*NAMES, END]), st.text())


@settings(max_examples=60, deadline=None)
@given(st.lists(EDGES, max_size=12))
def test_any_graph_is_drawn_whole_with_no_node_over_another(edges):
    shape = {
        "name": "</title>",
        "nodes": {name: {"kind": "tool"} for name in NAMES},
        "edges": [{"source": a, "to": b, "edge": "1", "label": label} for a, b, label in edges],
    }
    root = ElementTree.fromstring(svg(shape))
    assert len(root.findall(".//{*}path")) == len(edges)
    assert set(NAMES) <= {title.text for title in root.findall(".//{*}title")}
    boxes = [
        [float(rect.get(key)) for key in ("x", "y", "width", "height")]
        for rect in root.findall(".//{*}rect")
    ]
    for x, y, width, height in boxes:
        assert 0 <= x <= float(root.get("width")) - width
        assert 0 <= y <= float(root.get("height")) - height
    for (x, y, w, h), (x2, y2, w2, h2) in combinations(boxes, 2):
        assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y
