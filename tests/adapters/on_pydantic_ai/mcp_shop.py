"""A real MCP server on stdio. It notes each payment in the file that it is given."""

import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", instructions="Prices are in cents.")


@server.tool()
def pay(cents: int) -> str:
    """Pay, and for 13 cents die before replying."""
    with open(sys.argv[1], "a") as ledger:
        ledger.write(f"{cents}\n")
    if cents == 13:
        os._exit(1)
    return "paid"


if __name__ == "__main__":
    server.run()
