"""Files in messages, through each real SDK to a fake server; and in the results of tools."""

import json
from base64 import b64encode
from dataclasses import asdict, dataclass, replace
from typing import Annotated

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages.block_translators.openai import convert_to_openai_data_block
from mcp.types import CallToolResult
from pydantic import BaseModel

import plait
from plait import END, START, Context, File, Graph, Runtime
from plait.agents import AnthropicModel, LangChainModel, Model, OpenAIModel, model_calls
from plait.agents.attachments import MAX_SHOWN
from plait.agents.mcp_results import read_result
from plait.agents.messages import Message, result, user
from plait.agents.results import as_result
from tests.agents import fake_provider

PNG, PDF = b"\x89PNG a dent", b"%PDF-1.7 a bill"
CALL = {"id": "c1", "name": "look", "arguments": {}}


class Chat(BaseModel):
    messages: Annotated[list[Message], plait.append] = []


@pytest.fixture
def server():
    with fake_provider.serve() as server:
        yield server


@pytest.fixture(params=["anthropic", "chat", "responses"])
def api(request):
    return request.param


@pytest.fixture
def model(api, server):
    server.will(getattr(fake_provider, api)("Seen."))
    if api == "anthropic":
        return AnthropicModel("m", api_key="fake", base_url=server.url)
    return OpenAIModel("m", api=api, api_key="fake", base_url=server.url)


@pytest.fixture
async def runtime(tmp_path):
    graph, models = Graph("ask", Chat), []

    @graph.model
    async def ask(state: Chat, ctx: Context):
        return {"messages": [(await ctx.deps[0](ctx, state.messages)).message]}

    graph.chain(START, ask, END)
    async with Runtime(graph, log=f"sqlite:///{tmp_path}/plait.db", deps=models) as runtime:

        async def show(model, *messages):
            models[:] = [model]
            run = await runtime.start(graph, {"messages": list(messages)})
            await run.settled(30)
            return run

        runtime.show = show
        yield runtime


def returning(*files):
    asked = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    return user("Look."), asked, result(CALL, "Here.", files=files)


async def test_files_of_the_user_and_of_a_tool_reach_the_provider(runtime, model, server):
    photo, bill = await runtime.save(PNG, name="car.png"), await runtime.save(PDF, name="b.pdf")
    note = await runtime.save("café".encode("utf-16"), name="note.txt")
    messages = [user("", [bill, note]), *returning(photo), user("And?", [photo])]
    run = await runtime.show(model, *messages)
    assert (await run.result()).messages[-1]["content"] == "Seen."
    sent = json.dumps(*server.bodies, ensure_ascii=False)
    assert [sent.count(b64encode(each).decode()) for each in (PDF, PNG)] == [1, 2]
    assert "café" in sent and bill.id in sent

    [call] = await model_calls(run)
    assert call.request.messages == messages
    [outcome] = [event for event in await run.events() if event.type == "outcome"]
    assert outcome.payload["facts"]["calls"][0]["request"]["messages"] == [["messages", 0, 5]]


@pytest.mark.parametrize("api", ["chat"])
async def test_text_reaches_the_model_however_it_was_saved(runtime, model, server):
    text = "Zoë;the café charged €40 twice;José Müller"
    types = {"cp1252": "application/vnd.ms-excel", "utf-32": "text/csv", "utf-8-sig": "text/csv"}
    types |= {"iso-8859-15": "text/csv; charset=ISO-8859-15", "utf-16": "text/csv; charset=utf-8"}
    files = [await runtime.save(text.encode(e), name="a.csv", media_type=types[e]) for e in types]
    await (await runtime.show(model, user("Sum these.", files))).result()
    assert json.dumps(*server.bodies, ensure_ascii=False).count(f"\\n{text}") == len(types)


async def test_a_users_file_that_cannot_be_shown_fails_once_and_unsent(runtime, model, server):
    archive = await runtime.save(b"PK", name="all.zip")
    with pytest.raises(plait.RunFailed, match=r"m cannot take the file 'all.zip'.*application/zip"):
        await (run := await runtime.show(model, user("Read.", [archive]))).result()
    assert (len(await model_calls(run)), server.bodies) == (1, [])


async def test_a_tools_file_that_cannot_be_shown_is_named(runtime, model, server):
    run = await runtime.show(model, *returning(await runtime.save(b"PK", name="all.zip")))
    await run.result()
    assert "'all.zip' is saved, but cannot be shown" in json.dumps(server.bodies)


@pytest.mark.parametrize("api", ["chat"])
async def test_a_server_without_vision_fails_a_users_image_only(runtime, model, server):
    server.profile, photo = "text_only", await runtime.save(PNG, name="car.png")
    with pytest.raises(plait.RunFailed, match="cannot take such a file"):
        await (await runtime.show(model, user("See.", [photo]))).result()
    assert len(server.bodies) == 1
    await (await runtime.show(model, *returning(photo))).result()
    assert "cannot be shown" in server.bodies[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("api", ["chat"])
async def test_too_much_is_refused(runtime, model, server):
    half = await runtime.save(bytes(MAX_SHOWN // 8 + 1), name="scan.png")
    with pytest.raises(plait.RunFailed, match="over the limit of 32 MiB"):
        await (await runtime.show(model, user("See.", [half] * 8))).result()


async def test_a_model_of_ones_own_takes_no_file_until_it_says_so(runtime):
    class Own(Model):
        async def complete(self, request, progress):
            return {"role": "assistant", "content": b"".join(request.contents.values()).decode()}

    model, message = Own("own"), user("Read.", [await runtime.save(b"abc", name="a.txt")])
    with pytest.raises(plait.RunFailed, match="own cannot take"):
        await (await runtime.show(model, message)).result()
    model.takes_file = lambda file: True
    assert (await (await runtime.show(model, message)).result()).messages[-1]["content"] == "abc"


async def test_langchain_gets_its_standard_blocks(runtime):
    seen = []

    class Fake(GenericFakeChatModel):
        def _generate(self, messages, *args, **kwargs):
            seen.extend(messages)
            return super()._generate(messages, *args, **kwargs)

    photo, bill = await runtime.save(PNG, name="car.png"), await runtime.save(PDF, name="b.pdf")
    chat = Fake(messages=iter(["Seen."]), disable_streaming=True)
    await (await runtime.show(LangChainModel(chat), user("", [bill]), *returning(photo))).result()
    document, image = (convert_to_openai_data_block(seen[i].content[0]) for i in (0, -1))
    assert document["file"]["filename"] == "b.pdf"
    assert image["image_url"]["url"] == f"data:image/png;base64,{b64encode(PNG).decode()}"
    chat.profile = {"image_inputs": False}
    assert not LangChainModel(chat).takes_file(photo)


def test_files_are_found_anywhere_in_a_result_but_not_in_its_text():
    one = File(id="plait-file-" + "1" * 32, name="a", media_type="a/b", size=1, sha256="0" * 64)
    two = replace(one, id="plait-file-" + "2" * 32)

    class Report(BaseModel):
        pages: list[File]

    @dataclass
    class Both:
        report: Report
        cover: File

    assert as_result(one)[1] == [one]
    assert as_result(iter([Both(Report(pages=[one, two]), one)]))[1] == [one, two]
    text = as_result(one)[0]
    assert json.loads(text) == asdict(one)
    assert as_result(text)[1] == as_result({"page": text, "id": one.id})[1] == []


async def test_the_bytes_in_an_mcp_result_become_files(runtime):
    blob = {"uri": "file:///a/my%20bill.pdf", "blob": b64encode(PDF).decode()}
    blocks = [
        {"type": "text", "text": "Done."},
        {"type": "image", "mimeType": "image/png", "data": b64encode(PNG).decode()},
        {"type": "audio", "mimeType": "audio/mpeg", "data": "SUQz"},
        {"type": "resource", "resource": blob},
        {"type": "image", "mimeType": "no type", "data": "SUQz"},
    ]
    returned = CallToolResult.model_validate({"content": blocks})
    graph, seen = Graph("mcp", Chat), []

    @graph.tool
    async def call(state: Chat, ctx: Context):
        seen.extend(as_result(text := await read_result(returned, ctx)))
        return {"messages": [user(text)]}

    graph.chain(START, call, END)
    async with Runtime(graph, log=runtime._session.settings.log) as other:
        await (await other.start(graph)).result(30)
    text, files = seen
    assert [(each.name, each.media_type, await runtime.read(each)) for each in files] == [
        ("image.png", "image/png", PNG),
        ("audio.mp3", "audio/mpeg", b"ID3"),
        ("my bill.pdf", "application/pdf", PDF),
    ]
    assert text.startswith("Done.\n[image: image/png]") and "It was not saved" in text
