import socket

import pytest

from tests.support.shell import Shell, offered

APP = """
    from pathlib import Path
    from typing import TypedDict
    from plait import END, START, Fail, Graph

    class State(TypedDict, total=False):
        text: str
        amount: int
        receipt: str

    deps = {"bank": "B"}
    graph = Graph("desk", State)
    graph.wait("amount", into="amount", ask=lambda s: s.get("text"))

    @graph.tool
    def pay(state, ctx):
        print("paying")
        if Path("declined").exists():
            raise Fail("declined")
        with open("ledger", "a") as ledger:
            ledger.write("paid\\n")
        if Path("cut").exists():
            raise ConnectionError("cut off")
        return {"receipt": ctx.deps["bank"]}

    graph.chain(START, "amount", pay, END)
"""


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    return shell


def test_the_printed_commands_take_a_run_through_a_wait_and_a_doubt(shell, backend):
    shell.env = backend.env
    shell.write("cut", "")
    answer, carry_on = offered(shell('plait run app.py --id "-it\'s odd"').stdout)
    shell(answer)
    happened, _not_done, _ = offered(shell(carry_on, exits=3).stdout)
    assert "resolve" in shell('plait retry -- "-it\'s odd"', exits=2).stderr
    shell(happened.replace("--happened", """--happened --by ops --patch '{"receipt": "R"}'"""))
    snapshot = shell.json(carry_on)
    assert (snapshot["status"], snapshot["state"]["receipt"]) == ("completed", "R")
    assert (shell.folder / "ledger").read_text() == "paid\n"
    trace = shell('plait show -- "-it\'s odd"').stdout
    for told in "ConnectionError: cut off", "in doubt", "resolved by ops", 'receipt = "R"', "→ END":
        assert told in trace


def test_a_failed_run_is_retried_and_its_json_is_not_spoilt_by_prints(shell):
    declined = shell.write("declined", "")
    shell("plait run app.py --id a")
    shell("plait signal a amount -5")
    assert "declined" in shell.json("plait run app.py --id a", exits=1)["error"]
    declined.unlink()
    shell(*offered(shell("plait show a").stdout))
    assert shell.json("plait run app.py --id a")["state"] == {"amount": -5, "receipt": "B"}
    assert shell.json("plait replay a --at 3")["status"] == "waiting"
    assert "events 1 to" in shell("plait replay a --at 999", exits=2).stderr


def test_start_needs_no_code_and_ls_filters(shell):
    shell("plait run app --id first --label team=x")
    assert shell("""plait start desk --input '{"text": "t"}' --id second""").stdout == "second\n"
    shell("plait cancel second --reason 'by mistake'")
    assert [run["id"] for run in shell.json("plait ls")] == ["second", "first"]
    assert [run["id"] for run in shell.json("plait ls --status cancelled")] == ["second"]
    assert "second" not in shell("plait ls --label team=x").stdout
    assert "by mistake" in shell("plait show second").stdout
    assert "'desk'" in shell("plait start dsek", exits=2).stderr
    assert "no run 'third'" in shell("plait cancel third", exits=2).stderr


def test_run_stops_with_the_reason_when_its_code_does_not_fit(shell):
    shell("plait run app.py --id a")
    shell.write(
        "renamed.py",
        APP.replace('"amount", into', '"sum", into').replace('T, "amount"', 'T, "sum"'),
    )
    shell.write("newer.py", APP.replace('"desk", State', '"desk", State, version="2"'))
    assert "'amount'" in shell("plait run renamed.py --id a", exits=2).stderr
    assert "version '1'" in shell("plait run newer.py --id a", exits=2).stderr
    assert shell.json("plait show a")["status"] == "waiting"


def test_text_from_a_run_cannot_drive_the_terminal(shell):
    done = shell(r"""plait run app.py --id a --input '{"text": "\u001b[2J\u009b\u202e[red]x"}'""")
    shown = done.stdout + done.stderr + shell("plait show a").stdout
    assert "[red]x" in shown
    assert not {"\x1b", "\x9b", "\u202e"} & set(shown)


def test_names_stay_text_in_a_diagram(shell):
    shell.write("odd.py", APP.replace("graph.tool", """graph.tool(name='a"]] --> <b>')"""))
    diagram = shell("plait graph odd.py").stdout
    assert diagram.startswith("flowchart TD")
    assert diagram.count("-->") == 3
    assert "<b>" not in diagram


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("""run app.py --input '{"text": }'""", "column 10"),
        ("""run app.py --input '{"txet": "a"}'""", "did you mean 'text'"),
        ("""run app.py --input '{"amount": "many"}'""", "amount"),
        ("run app.py --input @deep.json", "100"),
        ("run app.py --input @large.json", "8 MiB"),
        ("run app.py --input @nowhere.json", "cannot be read"),
        ("run broken.py", "broken.py, line 2"),
        ("run nowhere.py", "no file"),
        ("run app.py:other", "It has: graph, desk"),
        ("run app.py --log mysql://u:hunter2@127.0.0.1/x", "not understood"),
        ("run app.py --log postgresql://u:hunter2@127.0.0.1:{closed}/x", "cannot be reached"),
        ("run app.py --broker amqp://u:hunter2@127.0.0.1:{closed}/", "RabbitMQ"),
        ("worker app.py --role tools", "Choose from"),
        ("show a", "no log at"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(shell, closed_port, line, cause):
    shell.write("broken.py", "import json\njson.nothing()")
    shell.write("deep.json", '{"text": ' + "[" * 5000 + "]" * 5000 + "}")
    if "large" in line:
        shell.write("large.json", '{"text": "' + "x" * (9 << 20) + '"}')
    said = shell("plait " + line.replace("{closed}", str(closed_port)), exits=2).stderr
    assert cause in said
    assert "hunter2" not in said
    assert not list(shell.folder.glob("plait.db*"))


@pytest.fixture
def closed_port():
    with socket.socket() as bound:  # ours, and not listening
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]
