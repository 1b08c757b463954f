"""What a caller does with runs, over HTTP."""

import asyncio
import json
from pathlib import Path

import pytest

from plait import Unavailable
from tests.support.api import at, serving
from tests.support.waiting import until

RUNS = "/api/v1/runs"


async def test_a_run_is_started_answered_and_read_without_its_code(backend):
    async with serving(backend.settings) as api:
        id = "a/b/events?é %2F#"
        [wait] = (await api.settled("parent", id, input={"amount": 7}))["waits"]
        await api.settled("parent", id, input={"amount": 7})
        other = await api.post(RUNS, 409, graph="parent", id=id, input={"amount": 8})
        assert other["error"] == "Conflict"
        [item] = (await api.get("/api/v1/waits"))["items"]
        assert item["run"].startswith(f"{id}::") and item["about"]["question"] == "Refund 7?"
        assert item["answer_schema"]["type"] == "boolean"
        assert (await api.get(at(id, "wait"), until="ended", timeout=0.01))["status"] == "waiting"

        await api.post(at(id, "signal"), 422, name="approval", value="maybe")
        for _ in range(2):
            await api.post(at(id, "signal"), name="approval", value=True, step=wait["step"], id="1")
        assert (await api.get(at(id, "wait"), until="ended"))["status"] == "completed"
        child, events, after = item["run"], [], 0
        while after is not None:
            page = await api.get(at(child, "events"), after=after, limit=2)
            events, after = events + page["events"], page["next"]
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        [answer] = [event["payload"] for event in events if event["type"] == "answer"]
        assert (answer["by"], answer["authenticated"], answer["roles"]) == (
            "ada",
            True,
            ["finance"],
        )
        assert (await api.get(at(child)))["state"]["approved"] is True
        assert (await api.get(at(child), at=1))["state"]["approved"] is False
        assert (await api.get("/api/v1/status"))["workers"]
        assert "plait_backlog_steps" in (await api.http.get("/metrics")).text


async def test_an_operator_steers_runs(api):
    await api.settled("shaky", "s")
    [item] = (await api.get("/api/v1/doubts"))["items"]
    assert "resolve" in (await api.post(at("s", "retry"), 409))["message"]
    await api.post(
        at("s", "resolve"), doubt=item["about"]["id"], happened=True, patch={"amount": 3}
    )
    assert (await api.get(at("s", "wait"), until="ended"))["state"]["amount"] == 3

    first = {"name": "mail", "value": ["hi"], "id": "m1"}
    for _ in range(2):
        assert (await api.settled("team/chat", "c", signal=first))["state"]["notes"] == ["hi"]
    assert (await api.http.post(at("c", "pause"))).status_code == 204
    await api.post(at("c", "edit"), patch={"amount": 5})
    await api.post(at("c", "resume"))
    await api.post(at("c", "fork"), 200, at=1, id="f", patch={"amount": 6})
    for run, amount in ("c", 5), ("f", 6):
        await api.post(at(run, "cancel"), reason="done")
        ended = await api.get(at(run, "wait"), until="ended")
        assert (ended["status"], ended["state"]["amount"]) == ("cancelled", amount)

    async def erased():  # refused until a router has read the cancellations
        return (await api.http.post(at("c", "erase"))).status_code == 204

    await until(erased)
    assert (await api.get(at("f")))["erased"]
    assert {"name": "team/chat", "version": "1"} in await api.get("/api/v1/graphs")
    assert list((await api.get("/api/v1/graphs/team%2Fchat"))["nodes"]) == ["mail"]


async def test_runs_are_listed_in_pages_by_status_graph_label_and_time(api):
    for id in "abcd":
        await api.post(RUNS, 200, graph="refund", id=id, labels={"late": f"={id > 'b'}"})
    await api.post(at("a", "pause"))

    async def ids(**params):
        page = await api.get(RUNS, limit=2, **params)
        rest = await ids(**params | {"cursor": page["next"]}) if page["next"] else ""
        return "".join(run["id"] for run in page["runs"]) + rest

    assert await ids() == await ids(graph="refund", version="1") == "dcba"
    assert (await ids(status="paused"), await ids(label="late==True")) == ("a", "dc")
    past, future = "2001-01-01T00:00:00Z", "2201-01-01T00:00:00Z"
    assert await ids(since=past, before=future) == "dcba"
    assert await ids(graph="talk") == await ids(since=future) == await ids(before=past) == ""


async def test_bad_requests_are_told_what_is_wrong(api):
    deep = '{"graph": "refund", "input": {"extra": %s}}'
    for path, body, status, words in [
        (at("nobody"), None, 404, "no run 'nobody'"),
        (f"{RUNS}/%00", None, 422, "printable"),
        (f"{RUNS}/%ff", None, 422, "UTF-8"),
        (f"{RUNS}?cursor=e30=", None, 422, "no such page"),
        (f"{RUNS}?label=x", None, 422, "NAME=VALUE"),
        (RUNS, '{"graph": "refnud"}', 404, "'refund'"),
        (RUNS, '{"graph": "refund", "by": "the boss"}', 422, "body.by"),
        (RUNS, '{"graph": "refund", "input": {"amuont": 1}}', 422, "amuont"),
        (RUNS, '{"graph": "refund", "graph": "talk"}', 400, "twice"),
        (RUNS, "{", 400, "not valid JSON"),
        (RUNS, deep % "NaN", 400, "finite"),
        (RUNS, deep % ("9" * 5000), 400, "digits"),
        (RUNS, deep % '"\\ud800"', 422, "extra"),
        (RUNS, deep % ("[" * 150 + "]" * 150), 400, "nested"),
        (RUNS, deep % ("[" * 100_000), 400, "nested"),
    ]:
        kind = {"Content-Type": "application/json"}
        got = await api.http.request("POST" if body else "GET", path, content=body, headers=kind)
        assert got.status_code == status and words in got.json()["message"], got.text
    assert (await api.get(RUNS))["runs"] == []


async def test_a_log_that_is_away_is_a_503_and_the_probe_does_not_name_it(api, monkeypatch):
    async def fake_fetch(*_):
        raise Unavailable("db.internal cannot be reached.")

    with monkeypatch.context() as patch:
        patch.setattr(api.tokens._database, "fetch", fake_fetch)
        for path in RUNS, "/readyz":
            got = await api.http.get(path)
            assert (got.status_code, got.json()["error"]) == (503, "Unavailable")
            assert "db.internal" not in got.text
        await api.get("/healthz")


async def messages(api, run, **headers):
    async with api.http.stream("GET", at(run, "stream"), headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        fields = {}
        async for line in response.aiter_lines():
            if line:
                fields.update([line.split(": ", 1)])
            elif "data" in fields:
                yield fields.get("id"), fields["event"], json.loads(fields["data"])
                fields = {}


async def test_a_stream_resumes_with_no_event_or_chunk_lost_or_repeated(api):
    await api.post(RUNS, 200, graph="talk", id="t")
    api.words.put_nowait("one")
    first, seen = messages(api, "t"), []
    while not seen or seen[-1][1] != "chunk":
        seen.append(await anext(first))
    await first.aclose()
    api.words.put_nowait("two")
    async for message in messages(api, "t", **{"Last-Event-ID": seen[-1][0]}):
        seen.append(message)
        if message[2].get("value") == "two":
            api.words.put_nowait("")
    assert [data["value"] for _, kind, data in seen if kind == "chunk"] == ["one", "two"]
    logged = (await api.get(at("t", "events")))["events"]
    assert [data for _, kind, data in seen if kind == "event"] == logged
    assert seen[-1][1] == "end"


@pytest.mark.parametrize(("cause", "status"), [("revoked", 401), ("stopping", 503)])
async def test_a_stream_or_a_wait_ends_with_its_token_or_its_server(api, cause, status):
    await api.settled("refund", "r")
    waiting = asyncio.create_task(api.http.get(at("r", "wait?until=ended")))
    stream = messages(api, "r")
    await anext(stream)
    if cause == "revoked":
        await api.tokens.revoke("ada")
    else:
        api.server.should_exit = True
    *_, (_, kind, data) = [message async for message in stream]
    assert kind == "stop" and cause in data["message"]
    assert (await waiting).status_code == status


async def test_the_published_description_is_the_served_one(api):
    stored = json.loads((Path(__file__).parents[2] / "schemas/openapi.json").read_text())
    served = await api.get("/api/v1/openapi.json")
    assert served == stored, "Run: python -m plait.web.openapi > schemas/openapi.json"
