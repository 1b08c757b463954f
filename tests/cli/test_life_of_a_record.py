from tests.support.shell import Shell

APP = """
    from typing import TypedDict
    from plait import END, START, Graph

    graph = Graph("desk", TypedDict("Desk", {"name": str, "approved": bool}, total=False))
    graph.chain(START, graph.wait("approval", into="approved", ask=lambda s: s["name"]), END)
"""


def test_a_signed_and_encrypted_run_verifies_before_and_after_its_erasure(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    shell("plait keygen -o signing")
    shell("plait encryption new secret.key")
    shell.env = {"PLAIT_SIGNING_KEY": "signing.pem", "PLAIT_ENCRYPTION_KEY": "secret.key"}
    shell("""plait run app.py --id a --input '{"name": "Customer-42"}'""")
    shell("plait signal a approval true")
    shell("plait run app.py --id a")
    shell("plait export a -o a.jsonl")
    shell("plait verify a.jsonl --key signing.pub --strict")
    shell("plait publish a -o site")
    assert holding(tmp_path) >= {"a.jsonl"}
    assert not any(name.startswith("plait.db") for name in holding(tmp_path))

    shell("plait erase a --yes")
    shell("plait export a -o a.jsonl")
    shell("plait publish a -o site")
    assert holding(tmp_path) == set()
    assert "erased" in shell("plait verify a.jsonl --key signing.pub").stdout
    assert shell.json("plait replay a.jsonl")["path"] == ["approval"]


def holding(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.name for file in files if b"Customer-42" in file.read_bytes()}
