"""Files through the command line."""

import asyncio

import pytest

from plait import Client
from plait.store.encryption.key_file import new_key, write_keys
from tests.support.shell import Shell

APP = """
from pydantic import BaseModel

from plait import END, START, Context, File, Graph


class Claim(BaseModel):
    photos: list[File]
    note: str = ""
    bill: File | None = None
    both: File | None = None


graph = Graph("claim", Claim)
graph.wait("bill", into="bill")


@graph.compute
def join(state: Claim, ctx: Context):
    return {"both": ctx.save(ctx.read(state.photos[0]) + ctx.read(state.bill))}


graph.chain(START, "bill", join, END)
"""
DOUBTS = """
from pydantic import BaseModel

from plait import END, START, Context, File, Graph


class Post(BaseModel):
    receipt: File | None = None
    text: str = ""


def scan() -> File:
    raise ConnectionError


def read(state: Post, ctx: Context):
    return {"text": ctx.read(state.receipt).decode()}


async def keep(state: Post, ctx: Context):
    return {"receipt": await ctx.call(scan)}


def post(state: Post):
    return {"receipt": scan()}


scans, posts = Graph("scans", Post), Graph("posts", Post)
scans.chain(START, scans.flow(keep), scans.compute(read), END)
posts.chain(START, posts.tool(post), posts.compute(read), END)
"""
INPUT = """--input '{"photos": ["car.png"], "note": "bill.pdf"}' --file car.png"""


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path, {"PLAIT_FILES": (tmp_path / "blobs").as_uri()})
    for name, text in {"app.py": APP, "car.png": "a secret dent", "bill.pdf": ", 40"}.items():
        shell.write(name, text)
    return shell


def test_a_file_stands_where_the_json_has_its_path(shell):
    state = shell.json(f"plait run app.py --id a {INPUT}")["state"]
    [photo] = state["photos"]
    assert (photo["name"], photo["media_type"], photo["size"]) == ("car.png", "image/png", 13)
    assert state["note"] == "bill.pdf"  # which was not given as a file
    assert shell.json(f"plait start claim --id a {INPUT}")["state"] == state
    assert "is not used" in shell("plait signal a bill 1 --file bill.pdf", exits=2).stderr
    assert "cannot be read" in shell("plait run app.py --file none.png", exits=2).stderr
    shell("""plait signal a bill '"bill.pdf"' --file bill.pdf""")
    assert shell.json("plait run app.py --id a")["state"]["both"]["size"] == 17


def test_an_edit_and_a_fork_take_files(shell):
    shell(f"plait run app.py --id a {INPUT}")
    shell("plait pause a")
    patch = """--patch '{"photos": ["bill.pdf"]}'"""
    assert "is not used" in shell(f"plait edit a {patch} --file car.png", exits=2).stderr
    for line in "plait edit a", "plait fork a --at 1 --id b":
        [photo] = shell.json(f"{line} {patch} --file bill.pdf")["state"]["photos"]
        assert (photo["name"], photo["size"]) == ("bill.pdf", 4)


@pytest.mark.parametrize(
    ("tool", "given"),
    [("scan", """--result '"bill.pdf"'"""), ("post", """--patch '{"receipt": "bill.pdf"}'""")],
)
def test_a_doubt_is_settled_with_a_file(shell, tool, given):
    shell.write("doubts.py", DOUBTS)
    shell(f"plait run doubts.py:{tool}s --id a", exits=3)
    shell(f"plait resolve a --happened {given} --file bill.pdf")
    assert shell.json(f"plait run doubts.py:{tool}s --id a")["state"]["text"] == ", 40"


def test_a_mistake_with_a_file_names_the_remedy(shell):
    shell.write("doubts.py", DOUBTS)
    shell("plait run doubts.py:scans --id s", exits=3)
    shell("plait run doubts.py:posts --id p", exits=3)
    for line, remedy in {
        """s --happened --result '"bill.pdf"'""": "name its path with --file",
        """p --happened --patch '{"receipt": "bill.pdf"}'""": "name its path with --file",
        "p --happened --file bill.pdf": "--patch or --result",
        "p --not-done --file bill.pdf": "only with --happened",
        """s --happened --result '"."' --file .""": "a file that exists",
    }.items():
        assert remedy in shell(f"plait resolve {line}", exits=2).stderr


def test_the_offered_commands_show_how_to_give_a_file(shell):
    shell.write("doubts.py", DOUBTS)
    shell("plait run doubts.py:scans --id s", exits=3)
    assert """--result '"PATH"' --file PATH""" in shell("plait show s").stdout
    shell(f"plait run app.py --id a {INPUT}")
    [offered] = [it for it in shell("plait show a").stdout.splitlines() if "plait signal" in it]
    shell(offered.strip().replace("PATH", "bill.pdf"))
    assert shell.json("plait run app.py --id a")["state"]["both"]["size"] == 17


async def test_files_are_encrypted_afterwards_and_then_handed_over(shell, tmp_path):
    def type_all():
        shell(f"plait run app.py --id a {INPUT}")
        write_keys(keys := str(tmp_path / "keys"), [new_key()], replace=False)
        shell.env["PLAIT_ENCRYPTION_KEY"] = keys
        shell("plait reencrypt")
        [blob] = (tmp_path / "blobs").glob("*/*/*")
        assert b"secret" not in blob.read_bytes()

        # The two logs share the folder, and neither may delete what is the other's.
        shell("plait handover a --to sqlite:///other.db -o a.jsonl")
        shell("plait import a.jsonl --log sqlite:///other.db")
        shell("plait erase a --yes")
        assert not blob.exists()
        shell.env["PLAIT_LOG"] = "sqlite:///other.db"
        shell("""plait signal a bill '"bill.pdf"' --file bill.pdf""")
        return keys, shell.json("plait run app.py --id a")["state"]["both"]

    keys, both = await asyncio.to_thread(type_all)
    log, files = f"sqlite:///{tmp_path}/other.db", shell.env["PLAIT_FILES"]
    async with Client(log=log, files=files, encryption_key=keys) as client:
        assert await client.read(both) == b"a secret dent, 40"


def test_the_crash_test_gives_each_trial_the_files(shell):
    answer = """--answer 'bill="bill.pdf"' --file bill.pdf"""
    given = """--input '{"photos": ["car.png"]}' --file car.png"""
    report = shell.json(f"plait crashtest app.py {given} {answer}")
    assert (report["status"], report["varying"]) == ("completed", [])
    assert {trial["verdict"] for trial in report["trials"]} == {"same"}
