"""An MCP server with one tool, on standard input and output."""

from mcp.server import MCPServer

server = MCPServer("pages", log_level="WARNING")


@server.tool(structured_output=False)
async def text(size: int) -> str:
    """Read a page of text."""
    return "lorem ipsum " * (size // 12)


if __name__ == "__main__":
    server.run()
