"""Applications on top of a vault: chat, the proxy, the async client and the agent. The core imports none of them."""
