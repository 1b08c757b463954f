from plait.store.trials import TrialNote, Trials


async def test_only_one_process_gets_each_try(log):
    one, other = Trials(log), Trials(log)
    assert await one.open("ref") is None
    assert await one.take("ref", TrialNote(1, "first"))
    assert not await other.take("ref", TrialNote(1, "second"))
    assert await other.open("ref") == TrialNote(1, "first")
    assert await other.take("ref", TrialNote(2, "second"))
