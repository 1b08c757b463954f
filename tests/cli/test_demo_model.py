"""`plait demo --model`, through OpenAI's real SDK, against a fake server on loopback."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from plait import Context
from plait.agents import ScriptedModel
from plait.cli.demo.assessor import consult
from tests.agents import fake_provider

EXTRAS = {"openai", "anthropic", "mcp", "llama_index", "langchain_core"}


@pytest.fixture
def server() -> Iterator[fake_provider.FakeProvider]:
    with fake_provider.serve() as fake:
        yield fake


def tiny(port: int) -> str:
    return f"openai:tiny@http://127.0.0.1:{port}/v1"


def demo(*arguments: str | Path, **env: str) -> subprocess.CompletedProcess[str]:
    keyless = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "ANTHROPIC_"))}
    done = subprocess.run(
        [sys.executable, "-m", "plait", "demo", *arguments],
        env=keyless | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stdout + done.stderr
    return done


def without_extras(folder: Path) -> dict[str, str]:
    """An environment whose processes, workers included, can import no extra."""
    block = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))"
    (folder / "sitecustomize.py").write_text(block)
    return {"PYTHONPATH": str(folder)}


def test_a_ramble_that_is_cut_short_goes_to_a_person(server):
    server.will(fake_provider.chat("Espresso is a kind of coffee, which " * 20, end="long"))
    done = demo("--model", tiny(server.server_port))
    assert done.returncode == 0, done.stderr
    assert "cut short" in done.stdout and "holds one payment" in done.stdout
    assert "stand-in" not in done.stdout
    [request] = server.bodies  # the crash does not make it ask again
    assert request["model"] == "tiny"
    assert "refunded in full" in str(request) and "espresso machine" in str(request)


def test_a_no_pays_nothing_and_cannot_drive_the_terminal(server):
    server.will(fake_provider.chat("No. \x1b]0;title\x07Sorry."))
    done = demo("--model", tiny(server.server_port))
    assert done.returncode == 0, done.stderr
    assert "Sorry." in done.stdout and "said no, and the ledger is empty" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("words", "due"),
    [("Yes", True), ("no", False), ("**No**, sorry", False), ("No doubt.", True), ("Now", True)],
)
async def test_only_a_plain_no_declines(words: str, due: bool):
    assert await consult(ScriptedModel([words]), Context(), "policy", "complaint") == (due, words)


def test_a_dead_server_is_a_clear_error():
    with socket.socket() as deaf:  # bound, so the port is ours, but not listening
        deaf.bind(("127.0.0.1", 0))
        done = demo("--model", tiny(deaf.getsockname()[1]))
    assert done.returncode == 2
    assert "gave no assessment" in done.stderr and "onnect" in done.stderr


@pytest.mark.parametrize("spec", ["", "gpt"])
def test_a_bad_spec_is_a_clear_error(spec: str):
    done = demo("--model", spec)
    assert (done.returncode, done.stdout) == (2, "")
    assert "openai:NAME" in done.stderr


def test_a_missing_key_is_named(tmp_path: Path):
    # Without its SDK, it cannot reach the real API even if this check breaks.
    done = demo("--model", "anthropic:some-model", **without_extras(tmp_path))
    assert done.returncode == 2
    assert "ANTHROPIC_API_KEY" in done.stderr


def test_a_missing_extra_is_named(server, tmp_path: Path):
    done = demo("--model", tiny(server.server_port), **without_extras(tmp_path))
    assert done.returncode == 2
    assert "[openai]" in done.stderr


def test_the_default_demo_needs_no_extra(tmp_path: Path):
    done = demo(**without_extras(tmp_path))
    assert done.returncode == 0, done.stderr
    assert "stand-in" in done.stdout
