"""`ice serve`: OpenAI's and Anthropic's APIs, with a memory in between."""
