"""The encoder and the token ruler."""
