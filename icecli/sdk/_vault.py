"""The facade that every front end calls. Its methods import on use: agents run `ice` constantly."""

from icecli.sdk._conversations import Conversations
from icecli.sdk._memories import Memories
from icecli.sdk._recall import Recall
from icecli.sdk._workspace import Workspace


class Vault(Workspace, Recall, Memories, Conversations):
    """An open vault. Get one from `open`, `discover`, `open_global` or `init`."""
