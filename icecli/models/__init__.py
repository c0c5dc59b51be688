"""The encoder, the token ruler and language models."""
