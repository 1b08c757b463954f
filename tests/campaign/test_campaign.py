"""The campaign's short form, and proof that its verdict can go against Plait."""

import subprocess
import sys
from pathlib import Path

import pytest

from plait.store.database import Script
from tests.campaign.phases import SHORT
from tests.campaign.stage import Stage
from tests.campaign.verdict import judge


@pytest.mark.timeout(600)
def test_the_short_campaign_passes():
    command = [sys.executable, "-m", "tests.campaign", "--short"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| 0 | 0 | 0 | 0 |") == len(SHORT)


async def test_the_verdict_counts_what_is_repeated_lost_stuck_or_damaged(tmp_path):
    def damage():
        yield Script("DELETE FROM entries WHERE entry = 'order-0'")
        yield Script("UPDATE plait.runs SET status = 'failed' WHERE id = 'order-0'")

    stage = Stage(None, None, tmp_path, short=True)
    async with stage.load(f"sqlite:///{tmp_path}/plait.db", "memory://") as trial:
        await trial.finish()
        first = trial.accepted[0]
        late = await trial.client.start("orders", {}, id="late", delay="1h")
        trial.accepted.append(late.id)
        trial.bank.pay(first, "another key")
        await trial.log.database.transact(damage)
        verdict = await judge(trial)
        trial.accepted.remove(late.id)
    assert (verdict.repeated, verdict.lost, len(verdict.stuck)) == (1, 1, 1)
    assert verdict.findings == [f"{first}: its row differs from the one that its events give"]
    assert not verdict.passed
