"""An MCP server over stdio, which writes its payments to the file that it is given."""

import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")


@server.tool()
def pay(amount: int) -> str:
    with open(sys.argv[1], "a") as ledger:
        ledger.write(f"{amount}\n")
    if amount == 13:
        os._exit(1)
    return f"paid {amount}"


server.run()
