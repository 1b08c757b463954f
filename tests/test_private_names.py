"""Ruff refuses another object's private attributes, but passes private imports within Plait."""

import ast
from pathlib import Path

import plait


def test_no_module_imports_a_private_name():
    found = [
        f"{path}:{node.lineno} imports {alias.name}"
        for path in Path(plait.__file__).parent.rglob("*.py")
        if not path.match("adapters/*/private.py")  # each has all its uses of a framework's
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.name.startswith("_") and not alias.name.endswith("__")
    ]
    assert found == []
