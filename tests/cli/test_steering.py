import pytest

from tests.support.shell import Shell, offered

APP = """
    from typing import Annotated, TypedDict
    from plait import END, START, Graph, append

    class State(TypedDict, total=False):
        amount: int
        approved: bool
        mail: Annotated[list[str], append]

    graph = Graph("desk", State, version="1")
    graph.drain("inbox", into="mail")
    graph.wait("approval", into="approved", allow="finance")

    @graph.tool
    def pay(state):
        with open("ledger", "a") as ledger:
            ledger.write(f"{state['amount']} ")

    @pay.undo
    def refund(state):
        return pay({"amount": -state["amount"]})

    def double(old):
        return old | {"amount": 2 * old["amount"]}

    graph.chain(START, "inbox", pay, "approval", END)
"""
RUN = """plait run app.py --id a --input '{"amount": 1}'"""


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    return shell


def test_a_breakpoint_an_edit_and_an_undo(shell):
    resume, carry_on = offered(shell(f"{RUN} --break pay").stdout)
    shell("""plait edit a --patch '{"amount": 5}' --reason typo""")
    shell(resume)
    shell(carry_on)
    assert "allow=" in shell("plait signal a approval true", exits=2).stderr
    assert shell.json("plait pause a")["status"] == "paused"
    shell("plait cancel a --undo")
    assert shell.json(carry_on, exits=1)["status"] == "cancelled"
    assert (shell.folder / "ledger").read_text() == "5 -5 "


def test_fork_says_which_tools_would_act_again_and_asks(shell):
    shell(RUN)
    fork = """plait fork a --at 2 --patch '{"amount": 7}' --id b"""
    assert "pay would act again" in shell(fork, exits=2).stderr
    assert len(shell.json("plait ls")) == 1
    shell(fork, stdin="y\n")
    assert "forked from run a" in shell("plait show b").stdout
    shell("plait run app.py --id b")
    assert (shell.folder / "ledger").read_text() == "1 7 "


def test_check_finds_stranded_runs_and_migrate_moves_them(shell, backend):
    shell.env = backend.env
    shell(RUN)
    renamed = APP.replace('"approval"', '"review"')
    shell.write("same.py", renamed)
    shell.write("new.py", renamed.replace('version="1"', 'version="2"'))
    assert shell.json("plait check app.py") == {"checked": 1, "stranded": []}
    assert "'approval'" in shell("plait check same.py", exits=1).stdout
    assert "1 of 1" in shell("plait check new.py", exits=1).stdout
    shell("plait check new.py --keep 1")
    assert "'approval'" in shell("plait migrate new.py a", exits=1).stdout
    migrate = "plait migrate new.py --from 1 --rename approval=review --state double"
    assert "amount = 2" in shell(f"{migrate} --dry-run").stdout
    assert shell.json(migrate) == [{"id": "a", "moved": True, "patch": [["replace", "amount", 2]]}]
    shell(offered(shell("plait show a").stdout)[0])
    assert shell.json("plait run new.py --id a")["status"] == "completed"


def test_start_can_be_delayed_and_can_carry_a_signal(shell):
    shell(RUN)
    start = """plait start desk --id b --delay 2999-01-01T00:00Z --signal 'inbox=["hi"]'"""
    shell(f"{start} --signal-id 1")
    snapshot = shell.json(f"{start} --signal-id 1")
    assert (snapshot["status"], len(snapshot["unread"])) == ("waiting", 1)
    assert "time zone" in shell("plait start desk --delay 2999-01-01T00:00", exits=2).stderr
