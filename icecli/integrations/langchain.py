"""A LangChain chat history and retriever on a vault. They need the extra `langchain`."""

from collections.abc import Sequence
from dataclasses import fields

from icecli import Vault

try:
    from langchain_core.callbacks import CallbackManagerForRetrieverRun
    from langchain_core.chat_history import BaseChatMessageHistory
    from langchain_core.documents import Document
    from langchain_core.messages import BaseMessage, convert_to_messages, convert_to_openai_messages
    from langchain_core.retrievers import BaseRetriever
except ModuleNotFoundError as error:
    raise ImportError('This needs langchain-core. In your clone of ice, run: pip install ".[langchain]"') from error

__all__ = ["IceChatMessageHistory", "IceRetriever"]


class IceChatMessageHistory(BaseChatMessageHistory):
    """One conversation of the vault. System messages are not kept, and `clear` forgets it for good."""

    def __init__(self, vault: Vault, session_id: str) -> None:
        self._vault = vault
        self._session = session_id

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        return convert_to_messages(self._vault.messages(self._session))

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        self._vault.add_messages(self._session, convert_to_openai_messages(list(messages)))

    def clear(self) -> None:
        if self._vault.messages(self._session):
            self._vault.forget(session=self._session)


class IceRetriever(BaseRetriever):
    """Notes, turns and code, best first. A document's metadata has its hit's other fields."""

    vault: Vault
    k: int = 8
    kind: str | None = None

    def _get_relevant_documents(self, query: str, *, run_manager: CallbackManagerForRetrieverRun) -> list[Document]:
        return [
            Document(
                hit.text,
                id=hit.id,
                metadata={f.name: getattr(hit, f.name) for f in fields(hit) if f.name != "text" and f.name[0] != "_"},
            )
            for hit in self.vault.search(query, limit=self.k, kind=self.kind)
        ]
