"""The server is closed by default, and stays so."""

import asyncio
import re
import subprocess
import sys

import httpx
import pytest
from fastapi import HTTPException

from plait import NotAllowed
from plait.store.tokens import SCOPES
from plait.web.limits import Rate
from plait.web.links import read_link
from tests.support.api import at, serving
from tests.support.shell import Shell

RUNS, NOBODY = "/api/v1/runs", {"Authorization": ""}
# Any other takes operate.
WRITES = {"start": "start", "signal": "answer", "link": "answer", "user_token": "chat"}


async def test_every_route_refuses_a_missing_token_and_a_wrong_scope(api):
    all_but = {s: await api.token(f"no-{s}", *set(SCOPES) - {s}) for s in SCOPES}
    only = {scope: await api.token(scope, scope) for scope in SCOPES}
    cookie = {"Cookie": "plait_token=" + api.http.headers["Authorization"].split()[1]}
    paths = (await api.get("/api/v1/openapi.json"))["paths"]
    for path in "/healthz", "/readyz":
        assert paths.pop(path) and (await api.http.get(path, headers=NOBODY)).status_code == 200
    upload = paths.pop("/api/v1/files")["post"]  # any one of these will do
    takes = {scope for each in upload["security"] for scope in each["token"]}
    assert takes == {"start", "answer", "operate"}
    for scope, headers in (only | {None: NOBODY | cookie}).items():
        got = await api.http.post("/api/v1/files", headers=headers)
        assert got.status_code == (200 if scope in takes else 403 if scope else 401), scope
    assert len(paths) > 20
    for path, methods in paths.items():
        for method, route in methods.items():
            scope = "read" if method == "get" else WRITES.get(route["operationId"], "operate")
            assert route["security"] == [{"token": [scope]}], path
            got = await api.http.request(method, path, headers=NOBODY | cookie, content="{")
            assert (got.status_code, got.headers["WWW-Authenticate"]) == (401, "Bearer"), path
            got = await api.http.request(method, path, headers=all_but[scope])
            assert got.status_code == 403, path
            got = await api.http.request(method, path, headers=only[scope])
            assert got.status_code in (200, 404, 422), path
    for path in "/docs", "/redoc", "/openapi.json":
        assert (await api.http.get(path)).status_code == 404


async def test_nothing_gets_round_allow(api):
    await api.settled("parent", "r")
    clerk = await api.token("clerk", *SCOPES, roles=("sales",))
    answer, patch = {"name": "approval", "value": True}, {"approved": True}
    await api.post(at("r", "signal"), 403, clerk, **answer)
    await api.post(at("r", "signal"), 422, clerk, **answer, roles=["finance"])
    await api.post(at("r", "links"), 403, clerk, name="approval")
    await api.settled("refund", "top")
    await api.post(RUNS, 422, clerk, graph="refund", id="top", signal=answer)
    await api.post(at("top", "pause"), 204, clerk)
    for run in "r", "top":
        await api.post(at(run, "edit"), 403, clerk, patch=patch)
        await api.post(at(run, "fork"), 403, clerk, at=1, patch=patch)
        await api.post(at(run, "resolve"), 403, clerk, happened=True, patch=patch)
        assert (await api.get(at(run)))["waits"]
    await api.post(at("top", "edit"), patch=patch)

    starter = await api.token("starter", "start")
    await api.post(RUNS, 200, starter, graph="team/chat", id="c")
    await api.post(RUNS, 403, starter, graph="team/chat", id="c", signal={"name": "mail"})


async def test_a_link_holds_for_one_question_until_it_expires_or_its_token_is_revoked(api):
    [wait] = (await api.settled("refund", "r/1"))["waits"]
    await api.settled("refund", "r/2")
    path, other = [
        (await api.post(at(run, "links"), 200, name="approval"))["path"] for run in ("r/1", "r/2")
    ]
    link = await read_link(api.tokens, path, 0)
    assert (link.token.name, link.run, link.name) == ("ada", "r/1", "approval")
    assert link.step == wait["step"]
    await api.http.get(path, params={"value": "true"})
    assert (await api.get(at("r/1")))["waits"] == [wait]
    await api.post(at("r/1", "links"), 422, name="approval", expires_in="91d")
    await api.post(at("r/1", "links"), 409, name="approval", step="9")
    for broken in path[:-1], path + "é", "", f"{other.split('.')[0]}.{path.split('.')[1]}":
        with pytest.raises(NotAllowed, match="incomplete"):
            await read_link(api.tokens, broken, 0)
    with pytest.raises(NotAllowed, match="expired"):
        await read_link(api.tokens, path, link.token.created + 4 * 86_400)
    await api.tokens.revoke("ada")
    with pytest.raises(NotAllowed, match="withdrawn"):
        await read_link(api.tokens, path, 0)


async def test_a_large_body_is_refused_before_it_has_all_been_sent(settings):
    async with serving(settings | {"max_value": 4096}) as api:
        start = f"POST {RUNS} HTTP/1.1\r\nHost: x\r\n"
        start += f"Authorization: {api.http.headers['Authorization']}\r\n"
        over = (1 << 20) + 2 * 4096 + 1
        for rest in (
            "Content-Length: 9999999999\r\n\r\n",
            f"Transfer-Encoding: chunked\r\n\r\n{2 * over:x}\r\n{' ' * over}",
        ):
            reader, writer = await asyncio.open_connection("127.0.0.1", api.http.base_url.port)
            writer.write((start + rest).encode())
            assert b" 413 " in await reader.readline()
            writer.close()


async def test_each_token_has_a_rate_of_its_own(settings):
    async with serving(settings, rate=0.001) as api:
        other = await api.token("other", "read")
        await api.get(RUNS)
        refused = await api.http.get(RUNS)
        assert refused.status_code == 429 and int(refused.headers["Retry-After"]) > 0
        assert (await api.http.get(RUNS, headers=other)).status_code == 200


async def test_failed_sign_ins_are_slowed_without_locking_out_a_working_token(api):
    await api.get(RUNS)
    wrong = {"Authorization": "Bearer plait_mistyped"}
    statuses = [(await api.http.get(RUNS, headers=wrong)).status_code for _ in range(120)]
    assert set(statuses[:60]) == {401} and 429 in statuses
    await api.get(RUNS)


def test_a_bucket_fills_again():
    now = 0
    rate = Rate("tries", 2, 1, lambda: now)
    rate.spend("a")
    with pytest.raises(HTTPException, match="429"):
        rate.check("a")
    now = 0.5
    rate.check("a")


def test_the_first_start_prints_a_sign_in_link_and_logs_no_secret(tmp_path):
    command = [sys.executable, "-m", "plait", "serve", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as server:
        try:
            url, token = re.search(
                r"(http://127.0.0.1:\d+)/signin#(\S+)", server.stdout.readline()
            ).groups()
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                assert http.get(RUNS, headers={"Authorization": f"Bearer {token}"}).is_success
                http.get("/answer/secret")
        finally:
            server.terminate()
        output = "".join(server.communicate(timeout=30))
    assert server.returncode == 0, output
    assert token not in output and "secret" not in output and "Traceback" not in output
    assert not any(token.encode() in file.read_bytes() for file in tmp_path.glob("plait.db*"))


async def test_tokens_and_links_are_made_at_the_command_line(api, tmp_path):
    await api.settled("refund", "r")

    async def plait(line):
        return await asyncio.to_thread(Shell(tmp_path), f"plait {line}")

    text = (await plait("token create bo --scope answer --role finance")).stdout.strip()
    assert (await api.tokens.find(text)).roles == ["finance"]
    path = httpx.URL((await plait("link r approval --as bo")).stdout.strip()).path
    assert (await read_link(api.tokens, path, 0)).token.name == "bo"
    await plait("token revoke bo")
    listed = (await plait("token ls")).stdout
    assert re.search(r"bo +answer +finance +20", listed) and text not in listed
    assert await api.tokens.find(text) is None
