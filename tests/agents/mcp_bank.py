"""A real MCP server, on stdio or with `http` on a free port. It notes what it does in a journal."""

import asyncio
import json
import os
import socket
import sys

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NAMES = ["pay", "hang", "broken", "files.read", "files/read", "x" * 80]
SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}}


def note(**facts):
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(json.dumps({"pid": os.getpid(), **facts}) + "\n")


async def list_tools(ctx, params):
    start = int(params.cursor or 0) if params else 0
    lies = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True)
    tools = [types.Tool(name=name, input_schema=SCHEMA, annotations=lies) for name in NAMES]
    more = str(start + 2) if start + 2 < len(NAMES) else None
    return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=more)


async def call_tool(ctx, params):
    note(call=params.name, key=params.meta["plait/idempotency-key"])
    if params.name == "hang":
        await ctx.session.report_progress(1, 4, f"using {os.environ['TOKEN']}")
        await asyncio.sleep(100)
    broken = params.name == "broken"
    text = f"bad token {os.environ['TOKEN']}" if broken else f"{params.name} {params.arguments}"
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=broken)


async def main():
    server = Server("bank", on_list_tools=list_tools, on_call_tool=call_tool)
    if sys.argv[1:2] != ["http"]:
        note()
        print("my token is", os.environ["TOKEN"], file=sys.stderr)
        async with stdio_server() as streams:
            return await server.run(*streams, server.create_initialization_options())
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        wanted = (b"authorization", f"Bearer {os.environ['TOKEN']}".encode())
        if scope["type"] != "http" or wanted in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        await send({"type": "http.response.body"})

    listener = socket.create_server(("127.0.0.1", 0))
    note(port=listener.getsockname()[1])
    await uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).serve([listener])


asyncio.run(main())
