import pytest

from plait import InvalidValue
from plait.cli.apps import load_app
from plait.cli.json_input import read_json

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_json_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    file = tmp_path / "input.json"
    file.write_bytes('\r\n{"name":\r\n\r\n "café"}\r\n'.encode(encoding))
    assert read_json(f"@{file}", "--input", 1 << 20) == {"name": "café"}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_app_loads_however_it_was_saved(tmp_path, monkeypatch, encoding):
    monkeypatch.syspath_prepend(tmp_path)
    source = (
        'import plait, typing\r\ng = plait.Graph("café", typing.TypedDict("S", {"a": int}))\r\n'
    )
    (tmp_path / "saved.py").write_bytes(source.encode(encoding))
    assert [graph.name for graph in load_app(str(tmp_path / "saved.py")).graphs] == ["café"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1, "a": 2}', "twice"),
        ('{"a": NaN}', "NaN"),
        ("True", "true, false"),
        ("yes", "double quotes"),
        ("input.json", "@input.json"),
        ("", "empty"),
    ],
)
def test_what_is_nearly_json_gets_advice(text, cause):
    with pytest.raises(InvalidValue, match=cause):
        read_json(text, "--input", 1 << 20)
