"""One use of each extra. It runs where only Plait and that extra are installed."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import plait
from plait import agents

PLAIT = str(Path(sys.executable).with_name("plait"))
os.environ.update(
    LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1", AWS_EC2_METADATA_DISABLED="true"
)


def typed(line, folder=".", **env):
    command, env = [PLAIT, *line.split()], os.environ | env
    return subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.PIPE).stdout


def project(way, **env):
    typed(f"init {way} --way {way}")
    typed("run app.py --input @ticket.json --id T-1", way, **env)
    typed("signal T-1 approval true", way)
    assert json.loads(typed("run app.py --id T-1 --json", way))["status"] == "completed"
    assert len(Path(way, "bank.txt").read_text().splitlines()) == 1


@contextmanager
def refusing_server():
    """Gives its URL, and the paths that were posted to."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


def provider(model, path):
    with refusing_server() as (url, paths), suppress(plait.RunFailed):
        plait.run(agents.agent("a", model("m", base_url=url, api_key="none")), {"prompt": "Hi"})
    assert paths == [path], paths


def served(line, path):
    project("graph")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([PLAIT, *line.format(port).split()], cwd="graph") as server:
        try:
            for _ in range(600):
                with suppress(OSError):
                    url = f"http://127.0.0.1:{port}{path}"
                    return build_opener(ProxyHandler({})).open(url).read().decode()
                time.sleep(0.1)
        finally:
            server.terminate()


def alone():
    assert json.loads(typed("demo --json"))["status"] == "completed"
    for way in ("graph", "flow", "agent"):
        project(way)


def serve():
    assert "<form" in served("serve --port {}", "/signin")


def metrics():
    assert "plait_" in served("worker app.py --http 127.0.0.1:{}", "/metrics")


def tracing():
    with refusing_server() as (url, paths):
        project("graph", OTEL_EXPORTER_OTLP_ENDPOINT=url)
    assert "/v1/traces" in paths


def s3():
    async def there_and_back():
        async with plait.Client(files=os.environ["S3_URL"]) as client:
            return await client.read(await client.save(b"bytes", name="a.txt"))

    assert asyncio.run(there_and_back()) == b"bytes"


def told(tool):
    model = agents.ScriptedModel([("stock", {}), "Done."])
    return plait.run(agents.agent("a", model, tools=[tool]), {"prompt": "Hi"}).messages[2][
        "content"
    ]


def mcp():
    code = "import mcp.server as m; s = m.MCPServer('s'); s.tool('stock')(lambda: 'Three'); s.run()"
    assert "Three" in told(agents.McpTools([sys.executable, "-c", code]))


def langchain():
    from langchain_core.tools import StructuredTool

    stock = StructuredTool.from_function(lambda: "Three", name="stock", description="Count.")
    assert told(agents.langchain_tool(stock)) == "Three"


def llama_index():
    from llama_index.core import MockEmbedding, VectorStoreIndex
    from llama_index.core.schema import TextNode

    index = VectorStoreIndex([TextNode(text="Three")], embed_model=MockEmbedding(embed_dim=8))
    search = agents.search_tool(agents.LlamaIndexRetriever(index.as_retriever()))
    model = agents.ScriptedModel([("search", {"query": "stock"}), "Done."])
    found = plait.run(agents.agent("a", model, tools=[search]), {"prompt": "Hi"}).messages[2]
    assert "Three" in found["content"]


FRAMEWORKS = ("langgraph", "pydantic-ai", "openai-agents")
USES = {
    "": alone,
    "anthropic": lambda: provider(agents.AnthropicModel, "/v1/messages"),
    "openai": lambda: provider(agents.OpenAIModel, "/chat/completions"),
    "llama-index": llama_index,
    "all": lambda: [*map(project, FRAMEWORKS)],
    **{way: lambda way=way: project(way) for way in FRAMEWORKS},
    **{use.__name__: use for use in (serve, metrics, tracing, s3, mcp, langchain)},
}

if __name__ == "__main__":
    USES[sys.argv[1]]()
