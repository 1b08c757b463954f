"""A photo, from the front end to the agent and back."""

import base64

import httpx

from tests.chat.fakes import FakeScript, on_plait, on_pydantic_ai
from tests.chat.support import site

PHOTO = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4000
NAME = 'tür "1".png'


def photo(**change):
    source = {"type": "data", "value": base64.b64encode(PHOTO).decode(), "mimeType": "image/png"}
    return {"type": "image", "source": source | change, "metadata": {"filename": NAME}}


async def test_a_photo_becomes_a_file_that_only_its_sender_can_fetch(node, settings):
    script = FakeScript("Reply 1.", "Reply 2.")
    async with site(node, on_plait(script), settings) as web:
        tab = await web.tab(thread="a&b")
        seen = await tab.send([{"type": "text", "text": "It is dented."}, photo()])
        assert seen.lines[1:] == ["assistant: Reply 1."]
        [file] = (await (await web.run()).snapshot()).state["messages"][0]["files"]
        assert (file["name"], file["media_type"]) == (NAME, "image/png")
        assert await web.client.read(file) == PHOTO
        assert script.files == [PHOTO]

        text, image = seen.messages[0]["content"]
        assert (text["text"], image["type"]) == ("It is dented.", "image")
        assert (await (await web.tab(thread="a&b")).send()).messages == seen.messages
        address = httpx.URL(web.url).join(image["source"]["value"])
        async with httpx.AsyncClient(trust_env=False) as http:
            assert (await http.get(address)).status_code == 401
            assert (await http.get(address, headers={"X-User": '{"id": "bob"}'})).status_code == 404
            got = await http.get(address, headers={"X-User": '{"id": "ann"}'})
        assert (got.content, got.headers["content-type"]) == (PHOTO, "image/png")
        assert got.headers["content-disposition"].startswith("attachment;")

        for content, ending in [
            ([photo(type="url", value=str(address))], "not_inline"),
            ([photo(value="not base64")], "bad_attachment"),
            ([photo(value="", mimeType="png")], "bad_attachment"),
            ([photo(value="")] * 21, "too_many_attachments"),
        ]:
            refused = await tab.send(content)
            assert (refused.ending, refused.messages) == (ending, seen.messages)
        assert (await tab.send([photo()])).lines[-1] == "assistant: Reply 2."


async def test_an_adopted_agent_refuses_a_photo(node, settings):
    async with site(node, on_pydantic_ai(FakeScript()), settings) as web:
        seen = await (await web.tab()).send([photo()])
        assert (seen.ending, seen.lines, await web.client.runs()) == ("no_attachments", [], [])
