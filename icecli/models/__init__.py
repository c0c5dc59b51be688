"""The encoder, the token counter and language models."""
