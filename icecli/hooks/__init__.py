"""What connected agents call: hook handlers, the MCP server, the worker and the background job."""
