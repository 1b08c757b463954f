"""`keygen`, `export` and `verify`."""

import pytest

from plait import InvalidSetting, InvalidValue
from plait.audit.records.files import replacing
from plait.signing import write_keys
from tests.support.shell import Shell

APP = """
    import asyncio
    from typing import TypedDict
    from plait import END, START, Graph

    class State(TypedDict, total=False):
        text: str

    graph, began = Graph("late", State), asyncio.Event()

    @graph.compute
    async def breaks(state):
        await began.wait()
        raise ValueError("broken")

    @graph.tool
    async def slow(state):
        began.set()
        await asyncio.sleep(0.3)  # so that it usually ends after the run has failed
        return {"text": "done"}

    graph.fork(START, to=[breaks, slow], join=END)
    graph.edge(breaks, END)
    graph.edge(slow, END)
"""


def test_from_a_new_key_to_a_verified_file(tmp_path):
    shell = Shell(tmp_path)
    app = shell.write("app.py", APP)
    id = shell.json("plait keygen -o audit")["id"]
    shell("plait run app.py --id r --signing-key audit.pem", exits=1)
    assert "is not an export" in shell("plait export r -o app.py", exits=2).stderr
    assert "Graph" in app.read_text()
    shell("plait export r -o r.jsonl")
    said = shell("plait verify r.jsonl --key audit.pub --strict --save-receipt r.receipt").stdout
    assert f"Key {id} (given)" in said
    assert said.endswith("It had ended: failed.\nVerified.\n")
    assert "Only the chain was checked" in shell("plait verify r --receipt r.receipt").stdout

    shell.write("bad.jsonl", shell("plait export r -o -").stdout.replace('"done"', '"undone"'))
    [problem] = shell.json("plait verify bad.jsonl", exits=1)["problems"]
    assert problem.startswith("bad.jsonl, line ")


def test_keys_are_private_and_never_overwritten(tmp_path):
    secret, public = write_keys(str(tmp_path / "audit"))
    assert secret.stat().st_mode & 0o777 == 0o600
    before = public.read_bytes()
    secret.unlink()
    with pytest.raises(InvalidSetting, match="exists"):
        write_keys(str(tmp_path / "audit"))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "r.jsonl").write_text("old")

    def fill_the_disk():
        with replacing(path) as file:
            file.write("new")
            raise OSError(28, "No space left on device")

    with pytest.raises(InvalidValue, match="No space"):
        fill_the_disk()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
