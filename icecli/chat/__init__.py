"""The turn loop and the tool loop, shared by `ice chat`, the client and the proxy."""
