"""Front ends for other programs: hooks, MCP, the proxy and LangChain."""
