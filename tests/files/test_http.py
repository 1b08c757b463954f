"""Upload and download."""

import asyncio
import os

import pytest

from tests.support.api import serving

FILES = "/api/v1/files"


@pytest.fixture
async def api(tmp_path):
    settings = {"log": f"sqlite:///{tmp_path}/plait.db", "max_value": 1 << 16, "max_file": 3 << 20}
    async with serving(settings) as api:
        yield api


async def test_an_upload_starts_a_run_and_comes_back_under_the_same_scopes(api):
    starter, reader = await api.token("s", "start"), await api.token("r", "read")
    content = os.urandom(3 << 20)
    sent = {"params": {"name": "car.png"}, "content": content}
    assert (await api.http.post(FILES, **sent, headers=reader)).status_code == 403
    file = (await api.http.post(FILES, **sent, headers=starter)).json()
    assert (file["name"], file["media_type"], file["size"]) == ("car.png", "image/png", 3 << 20)
    assert (await api.settled("refund", "r", input={"extra": file}))["state"]["extra"] == file

    path = f"{FILES}/{file['id']}"
    assert (await api.http.get(path, headers=starter)).status_code == 403
    assert (await api.http.get(path, headers={"Authorization": ""})).status_code == 401
    got = await api.http.get(path, headers=reader)
    assert (got.content, got.headers["content-type"]) == (content, "image/png")
    assert (await api.http.get(f"{FILES}/plait-file-{'0' * 32}")).status_code == 404
    assert (await api.http.get(f"{FILES}/car.png")).status_code == 422


@pytest.mark.parametrize("media_type", ["text/html", "image/svg+xml"])
async def test_an_uploaded_page_is_only_data(api, media_type):
    name, page = 'é"\r\nSet-Cookie: a=b.html', b"<script>alert(1)</script>"
    sent = {"params": {"name": name}, "content": page, "headers": {"Content-Type": media_type}}
    file = (await api.http.post(FILES, **sent)).json()
    assert (file["name"], file["media_type"]) == (name, media_type)
    got = await api.http.get(f"{FILES}/{file['id']}")
    assert got.content == page and "set-cookie" not in got.headers
    assert got.headers["content-type"] == "application/octet-stream"
    assert got.headers["content-disposition"].startswith("attachment; filename*=UTF-8''%C3%A9%22")
    assert got.headers["content-security-policy"].startswith("sandbox;")
    assert got.headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize("said", ["application/octet-stream", "application/x-www-form-urlencoded"])
async def test_the_name_gives_the_type_that_a_sender_did_not(api, said):
    types = {"IMG_1.JPG": "image/jpeg", "ci.YML": "application/yaml", "app.log": "text/plain"}
    for name, media_type in {**types, "core": "application/octet-stream"}.items():
        sent = {"params": {"name": name}, "content": b"abc", "headers": {"Content-Type": said}}
        assert (await api.http.post(FILES, **sent)).json()["media_type"] == media_type


async def test_a_form_and_a_malformed_type_are_refused(api):
    assert (await api.http.post(FILES, files={"a": b"abc"})).status_code == 415
    sent = {"content": b"abc", "headers": {"Content-Type": "png"}}
    assert (await api.http.post(FILES, **sent)).status_code == 422


async def test_a_file_over_the_limit_is_refused_before_it_is_sent(api):
    reader, writer = await asyncio.open_connection("127.0.0.1", api.http.base_url.port)
    head = f"POST {FILES} HTTP/1.1\r\nHost: h\r\nContent-Length: {1 << 40}\r\n"
    writer.write(f"{head}Authorization: {api.http.headers['authorization']}\r\n\r\n".encode())
    reply = await reader.read()
    writer.close()
    assert reply.startswith(b"HTTP/1.1 413") and b"limit of 3 MiB" in reply
