"""The warm path: a running `ice mcp` or `ice watch` answers hooks and `ice context`, with everything loaded.

`keeper` starts a `worker` process, which ends with it. A call's `client` asks the worker over `wire`.
"""
