"""The vectors are what today's code writes, and both verifiers judge them alike."""

import json

import pytest

from plait import UnreadableLog
from plait.audit.records.file_source import FileSource
from plait.audit.verify import verify
from plait.signing import public_key
from schemas import verify as independent
from schemas.vectors.make import vectors
from tests.schemas.contract import EXPORT, VECTORS, flaws

EXPECTED = json.loads((VECTORS / "expected.json").read_bytes())
ACCEPTED = [name for name in EXPECTED if name.startswith("accept/")]
REJECTED = [name for name in EXPECTED if name.startswith("reject/")]
KEY = str(VECTORS / "test-key.pub")


def _independently(name: str) -> dict:
    lines = (VECTORS / name).read_bytes().splitlines()
    return independent.verify(lines, [independent.read_key(KEY)])


def test_the_code_still_writes_these_bytes():
    stored = [*VECTORS.glob("*/*.jsonl"), VECTORS / "expected.json", VECTORS / "test-key.pub"]
    assert vectors() == {path.relative_to(VECTORS).as_posix(): path.read_text() for path in stored}


@pytest.mark.parametrize("name", ACCEPTED)
async def test_accepted(name):
    assert not flaws(EXPORT, *map(json.loads, (VECTORS / name).read_bytes().splitlines()))
    sealed = EXPECTED[name]["sealed"]
    assert {id: run.sealed for id, run in _independently(name).items()} == sealed
    report = await verify(FileSource(VECTORS / name), [public_key(KEY)])
    assert (report.problems, {each.run: each.sealed for each in report.runs}) == ([], sealed)


@pytest.mark.parametrize("name", REJECTED)
async def test_rejected(name):
    with pytest.raises(independent.Rejected) as rejected:
        _independently(name)
    assert rejected.value.args == (EXPECTED[name]["rule"], EXPECTED[name]["line"])
    try:
        source = FileSource(VECTORS / name)
    except UnreadableLog:
        assert EXPECTED[name]["line"] == 1
    else:
        assert not (await verify(source, [public_key(KEY)])).ok


def test_the_independent_verifier_says_what_it_found(capsys):
    tail, edited = (str(VECTORS / f"{n}.jsonl") for n in ("accept/unsealed-tail", "reject/cut-off"))
    assert independent.main([tail, KEY]) == 0
    assert "6 events, sealed to 4" in capsys.readouterr().out
    assert "'frame', at line 20" in independent.main([edited, KEY])
    assert "'syntax', at line 1" in independent.main([KEY, KEY])
    assert "not an Ed25519 public key" in independent.main([tail, tail])
    assert "cannot be read" in independent.main([tail + ".absent", KEY])
