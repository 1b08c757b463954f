"""Mistakes that would do harm are refused, with the remedy."""

import re

import pytest

from plait import InvalidGraph, InvalidSetting
from plait.agents import Conversation, ScriptedModel, agent
from plait.extras import require
from tests.cli.test_commands import APP
from tests.support.shell import Shell


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.write("app.py", APP)
    return shell


def test_a_handover_writes_over_no_other_file(shell):
    shell("plait run app.py --id r")
    refused = shell("plait handover r --to sqlite:///there.db -o plait.db", exits=2)
    assert "is kept" in refused.stderr
    assert shell.json("plait show r")["status"] == "waiting"


def test_apps_do_not_get_each_other_s_deps(shell):
    shell.write("other.py", APP.replace('"desk"', '"other"'))
    assert "Start one for each" in shell("plait worker app.py other.py", exits=2).stderr


def test_a_check_of_no_log_does_not_pass(shell):
    assert "PLAIT_LOG" in shell("plait check app.py", exits=2).stderr


def test_the_crash_test_uses_none_of_the_real_keys(shell):
    shell.env = {"PLAIT_SIGNING_KEY": "absent.pem", "PLAIT_ENCRYPTION_KEY": "absent.keys"}
    assert shell.json("plait crashtest app.py --setup app.py:Path")["ok"]


def test_an_agent_s_state_cannot_take_over_its_own_fields():
    class Mine(Conversation):
        inbox: str = ""

    with pytest.raises(InvalidGraph, match="'inbox'"):
        agent("a", ScriptedModel([]), state=Mine)


def test_a_missing_extra_names_the_command():
    with pytest.raises(InvalidSetting) as raised:
        require("absent_library", "serve")
    assert re.search(r"pip install .*\[serve\]", str(raised.value))
