"""What `mcp()` needs of the official SDK. The SDK is slow to import, so this loads on first use."""
