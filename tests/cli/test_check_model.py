"""`plait check-model`, through OpenAI's real SDK, against a fake server on loopback."""

import json

import pytest
from typer.testing import CliRunner

from plait.cli.commands import load
from plait.protocol.errors import InvalidSetting
from tests.agents import fake_provider
from tests.agents.fake_provider import Answer, chat, chunks

TYPED = chat('{"item": "tea", "count": 731}')


@pytest.fixture
def server():
    with fake_provider.serve() as server:
        yield server


def check(server, *flags):
    words = ["check-model", f"openai:m@{server.url}/v1", *flags]
    return CliRunner().invoke(load("check-model"), words, catch_exceptions=False)


def counts(*items):
    calls = [{"name": "count_stock", "arguments": json.dumps({"item": each})} for each in items]
    return chunks({"tool_calls": [{"function": call} for call in calls]})


def test_a_capable_model_passes(server, monkeypatch):
    monkeypatch.setenv("ITS_KEY", "fake-key")
    server.profile = "vllm"
    server.will(chat("One, two"), counts("tea"), chat("731"), counts("tea", "rice"))
    server.will(TYPED, counts("tea"), TYPED)
    done = check(server, "--json", "--key-env", "ITS_KEY", "--options", '{"seed": 1}')
    report = json.loads(done.stdout)
    assert (done.exit_code, report["passed"], len(report["checks"])) == (0, True, 8)
    assert "fake-key" in server.headers[0] and server.bodies[0]["seed"] == 1


def test_each_failure_has_its_remedy(server):
    server.will(chunks({"content": "One"}), chat("No tools.\x1b[2J"), chat("731"), chat("731"))
    done = check(server)
    assert (done.exit_code, done.stdout.count("failed"), done.stdout.count("skipped")) == (1, 4, 3)
    for remedy in ("buffering", "include_usage", "--tool-call-parser", "JSON schemas"):
        assert remedy in done.stdout
    assert "\x1b" not in done.stdout


def test_a_wrong_key_ends_it_at_once(server):
    server.will(Answer({"error": {"message": "Who?"}}, 401))
    done = check(server)
    assert (done.exit_code, len(server.bodies)) == (1, 1)
    assert "--key-env" in done.stdout


@pytest.mark.parametrize("flags", [("--key-env", "UNSET"), ("--options", "[]"), ("--timeout", "0")])
def test_a_bad_flag_is_named(server, flags):
    with pytest.raises(InvalidSetting, match=flags[0]):
        check(server, *flags)
