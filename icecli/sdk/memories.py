"""What `ice remember`, `list` and `edit` need beyond `Vault`."""

from icecli.base.encoding import one_line, repair
from icecli.base.ids import resolve_prefix
from icecli.sdk.operations import exclusive, run_indexed
from icecli.sdk.vault import Vault
from icecli.vault.document import Memory
from icecli.vault.forgetting.scrub import shown_document
from icecli.vault.layout import RULES


def global_rules(vault: Vault) -> list[Memory]:
    """Those that join this vault's own."""
    with exclusive(store := vault._store):
        documents = [shown_document(each.folder, store.reporter, RULES) for each in store.parents if each.is_global]
    return [rule for document in documents for rule in document.memories()]


def locate(vault: Vault, prefix: str) -> Memory | None:
    """Read from the files, and not the index, so that its lines are those that an editor will see.

    None if nothing has that id. If something else has, the error says what.
    """
    memories = [*vault.memories(), *vault.memories(kind="archive")]
    id_ = resolve_prefix(prefix, (memory.id for memory in memories))
    if found := next((memory for memory in memories if memory.id == id_), None):
        return found
    from icecli.memory.lookup import something_else

    if error := run_indexed(vault._store, something_else, vault._store, repair(prefix)):
        raise error
    return None


def is_unpinned_rule(vault: Vault, memory: Memory) -> bool:
    """Whether a note reads like a standing instruction, and no rule says the same."""
    from icecli.learning.rules import DOUBTFUL, RULE, judge
    from icecli.learning.sentences import is_document, own_sentences

    if is_document(memory.text) or not any(judge(each) in (RULE, DOUBTFUL) for each in own_sentences(memory.text)):
        return False
    return all(one_line(rule.text) != one_line(memory.text) for rule in vault.memories(kind="rule"))
