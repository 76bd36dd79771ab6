"""An MCP server with one tool, on standard input and output."""

from mcp.server import MCPServer

from benchmarks.workloads import text

server = MCPServer("pages", log_level="WARNING")
server.tool(structured_output=False)(text)


if __name__ == "__main__":
    server.run()
