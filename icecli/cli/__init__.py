"""The `ice` command: parse, call the SDK, print."""
