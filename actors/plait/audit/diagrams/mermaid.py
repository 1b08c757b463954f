"""A graph's shape as a Mermaid flowchart."""

from typing import Final

from plait.protocol.names import END, START
from plait.protocol.shape import EdgeShape, Shape

_BRACKETS: Final = {
    "model": ("(", ")"),
    "tool": ("[[", "]]"),
    "wait": ("{{", "}}"),
    "retrieve": ("[(", ")]"),
    "compute": ("[", "]"),
    "child": ("[/", "/]"),
    "flow": ("[/", "\\]"),
}


def mermaid(shape: Shape) -> str:
    nodes = {name: node for name, node in shape["nodes"].items() if "duty" not in node}
    ids = {START: "START", END: "END"} | {name: f"n{n}" for n, name in enumerate(nodes, 1)}
    lines = ["flowchart TD", "    START([START])"]
    for name, node in nodes.items():
        left, right = _BRACKETS[node["kind"]]
        lines.append(f'    {ids[name]}{left}"{_text(name)}<br>{node["kind"]}"{right}')
    if any(edge["to"] == END for edge in shape["edges"]):
        lines.append("    END([END])")
    for edge in shape["edges"]:
        if edge["edge"] != "join":  # each strand's own edges lead there
            arrow = (
                "==>" if edge["edge"] == "fork" else "-->" if edge["edge"].isdecimal() else "-.->"
            )
            label = f'|"{_text(text)}"|' if (text := edge_label(edge)) else ""
            lines.append(f"    {ids[edge['source']]} {arrow}{label} {ids[edge['to']]}")
    return "\n".join(lines)


def edge_label(edge: EdgeShape) -> str | None:
    if edge["edge"] == "fork":
        return f"each of {edge['label']}" if "label" in edge else "fork"
    if not edge["edge"].isdecimal():
        return f"on {edge['edge']}"
    return edge.get("label") or (None if edge["edge"] == "1" else "otherwise")


def _text(text: str) -> str:
    """Anything that Mermaid, HTML or Markdown could read as its own becomes an entity."""
    return "".join(
        each if each.isalnum() or each in " _.,=-" else f"#{ord(each)};" for each in text
    )
