"""An MCP server on stdio, without an SDK. Its tools reply with what their arguments dictate."""

import json
import sys

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "START")]
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "echo", "version": "1"},
}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {
            "initialize": {"result": HELLO},
            "tools/list": {"result": {"tools": TOOLS}},
            "tools/call": request.get("params", {}).get("arguments"),
        }.get(request["method"], {"error": {"code": -32601, "message": "Method not found"}})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
