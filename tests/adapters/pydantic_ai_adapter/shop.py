"""An MCP server on stdio, which notes what it does in the current folder."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")


@server.tool()
def refund(order: str, amount: int) -> str:
    """Pay an order back."""
    with open("did.log", "a") as log:
        log.write(f"paid {amount}\n")
    return f"Paid {amount}."


if __name__ == "__main__":
    server.run()
